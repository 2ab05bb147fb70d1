package streams

// Outage is a time in which messages may have been sent although the log has no record of that. Its times
// are log times, in Unix nanoseconds.
type Outage struct {
	// LastRecord is the time of the last record before the outage.
	LastRecord int64
	End        int64

	// Now returns the current log time.
	Now func() int64
	// KeyOf returns the sort key of a stored delivery, given its Nats-Msg-Id and its Delayer-Due. It reports
	// false if the deployment did not make that ID.
	KeyOf func(msgID, due string) (key SortKey, ours bool)
}

// SortKey is a message's position in the order in which the messages of its subject leave.
type SortKey struct {
	// Ready is when the message was both stored and due. It cannot have been sent earlier.
	Ready int64
	Seq   uint64
}

// Before reports whether k sorts before other.
func (k SortKey) Before(other SortKey) bool {
	return k.Ready < other.Ready || k.Ready == other.Ready && k.Seq < other.Seq
}
