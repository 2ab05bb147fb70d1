package model

// SourceDefaults says what a message that comes from a user's stream asks for.
type SourceDefaults struct {
	// Stream and Filter identify the source.
	Stream string
	Filter string
	// Delay, if set, is the Delayer-In of a message that has no due time.
	Delay string
	// IDHeader, if set, names the header that gives the ID of a message that has no Delayer-Id.
	IDHeader string

	// Format 1 does not have the fields below.

	// IDField, if set, is the path of the JSON field that gives the ID if no header does.
	IDField string
	// Cancel is set if each message cancels its ID.
	Cancel bool
	// Hold, if set, is the Delayer-Hold of a cancel that has none.
	Hold string
	// MaxWait, if set, is the Delayer-Max-Wait of a message that has an ID, and no such header.
	MaxWait string
}

// Label returns STREAM:FILTER, which names the source.
func (d *SourceDefaults) Label() string { return d.Stream + ":" + d.Filter }

// Span is a part of a user's stream: the messages that match Filter, and whose sequences are above After
// and at most UpTo. Its JSON is stored.
type Span struct {
	Filter string `json:"filter"`
	After  uint64 `json:"after"`
	UpTo   uint64 `json:"up_to"`
}

// ReadingName is how the server names a reading in each message that it copies.
type ReadingName struct {
	Stream string
	// Filters and Destinations are those of the JetStream source's subject transforms.
	Filters      string
	Destinations string
	// Identity tells the stream from others that have had its name. It is empty if it is not known.
	Identity string
}

// Reading is one pass of the server over a user's stream, for one source. Its copies reach the log in the
// order of their sequences in that stream, although the server may go back and copy them again.
type Reading struct {
	Name     ReadingName
	Defaults SourceDefaults
	// Token names the reading in a message that a sidecar has fetched. Publishers cannot know it.
	Token string

	// A message is wanted if it lies in one of Takes, and in none of Skips.
	Takes, Skips []Span

	// Boundary is the sequence up to which the server's copies are no longer accepted. A sidecar fetches
	// the messages up to there that were not copied.
	Boundary uint64
	// Checked is the sequence up to which no message remains to be fetched.
	Checked uint64
}

// ReadingPosition is a reading, and how far one partition has got in it.
type ReadingPosition struct {
	Reading
	// Mark is the highest sequence that the partition has had a copy of, or the boundary if that is higher.
	Mark uint64
	// Fetched has the sequences above Checked that were fetched for the partition, in order.
	Fetched []uint64
}

// Sources is what a partition knows of the deployment's sources.
type Sources struct {
	// Version is that of the last SetReadings command, or zero if there was none.
	Version  uint64
	Readings []ReadingPosition
	// Defaults is from the last SetSources command. It applies only until the first SetReadings.
	Defaults []SourceDefaults
}

// Sourced says which message of a user's stream an entry is.
type Sourced struct {
	// Seq is the message's sequence in its stream. It is zero if the entry is not from a reading.
	Seq uint64
	// Reading is a position in the partition's list of readings.
	Reading int
	// Fetched is set if a sidecar stored the entry, and not the server.
	Fetched bool
}
