package model

// RegroupScan looks for the subjects whose due messages have yet to reach the lines of the rate limits.
type RegroupScan struct {
	// Began is the time by which the messages were due.
	Began int64
	// IsLimited reports whether a rate limit applies to a subject.
	IsLimited func(subject string) bool
	// Cursor is zero at first, and belongs to the tracker.
	Cursor uint32
}
