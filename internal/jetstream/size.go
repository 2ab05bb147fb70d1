package jetstream

// MaxMessageBytes is the size of the largest message that the log takes, with its headers.
func (l *Log) MaxMessageBytes() int { return l.maxMessageBytes }
