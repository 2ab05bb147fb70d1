package model

// The queries in this file may look at millions of messages. So that they delay no delivery, the
// tracker works on them one short step at a time. Fill in a query's parameters, and pass it to the
// tracker's Step method for its type until that reports true. Entries and records may be applied
// between the steps. A message that is pending throughout is seen exactly once.

// StatsScan is a query for a partition's Stats.
type StatsScan struct {
	// AsOf is the time by which a message counts as overdue.
	AsOf int64
	// MaxRefusals limits the length of Stats.Refusals.
	MaxRefusals int

	// Stats is the result.
	Stats Stats
	// Cursor is the tracker's position in the scan. Leave it zero.
	Cursor uint64
}

// Stats counts a partition's messages.
type Stats struct {
	// Pending counts the messages that have not ended, whether they wait or are in flight.
	Pending int
	// Overdue counts the pending messages that are due.
	Overdue int
	// Paused counts the overdue messages whose subject is paused.
	Paused int
	// RateLimited counts the other overdue messages that wait for their key's turn at a rate limit. A limit
	// with no key holds up its whole subject, whose messages count as late instead.
	RateLimited int
	// NextDue is the earliest due time of the pending messages, or Never.
	NextDue int64
	// OldestDue is the earliest due time of the overdue messages that are in neither of those counts, or Never.
	OldestDue int64
	// Ended counts the messages that have ended since the start of the log.
	Ended StateCounts
	// Refusing counts the subjects whose targets refuse messages.
	Refusing int
	// Refusals describes those of them that have been refusing for longest.
	Refusals []RefusingSubject
}

// RefusingSubject describes a subject queue whose target refuses messages.
type RefusingSubject struct {
	Subject string
	Since   int64
	Reason  string
	// Waiting counts the queue's messages, those in flight included.
	Waiting int
}

// Forecast is a query that counts the pending messages by when they are due. A series counts once,
// at its next run.
type Forecast struct {
	// From is the start of the first interval, and Width is the length of each interval.
	From  int64
	Width int64

	// Counts is the result. The caller allocates it, with one element for each interval.
	Counts []int
	// Cursor is the tracker's position in the scan. Leave it zero.
	Cursor uint64
}

// Selector says which pending messages a Sweep or a Listing finds. All of its conditions must hold.
type Selector struct {
	// Subject reports whether to include a subject's messages. It must be set.
	Subject func(subject string) bool
	// Tag, if set, is a tag that the message must have.
	Tag string
	// IDPrefix, if set, must begin the message's ID, unless the message's sequence is Seq.
	IDPrefix string
	Seq      uint64
	// Recurring selects series only.
	Recurring bool
	// DueFrom is the earliest due time to include.
	DueFrom int64
	// DueBefore, unless it is zero, is the earliest due time to leave out.
	DueBefore int64
}

// Sweep is a query for the sequences of pending messages, in order of arrival. A move does not
// change that order, so a bulk move meets each message once.
type Sweep struct {
	Selector
	// Next is the first sequence to look at. When the query is done, it is the sequence at which to
	// continue, or zero if there are no more messages.
	Next uint64
	// UpTo is the last sequence to look at.
	UpTo uint64
	// Limit ends the query after the step in which that many messages have been found.
	Limit int

	// Seqs is the result.
	Seqs []uint64
}

// Listing is a query for one page of pending messages, in order of due time and then of arrival.
type Listing struct {
	Selector
	// AfterDue and AfterSeq identify the last message of the previous page.
	AfterDue int64
	AfterSeq uint64
	// Limit is the size of the page.
	Limit int

	// Messages is the result.
	Messages []Message
	// Cursor is the tracker's position in the scan. Leave it zero.
	Cursor uint64
	// Full is the tracker's note that the first Limit of Messages are in order, so that a message
	// which sorts after them can be skipped. Leave it false.
	Full bool
}
