package model

// DeadLetterQueue is the name of the queue that leads to the dead-letter stream. Every other subject
// queue is named by its target subject.
const DeadLetterQueue = ""

// SubjectBatch is one subject's part of a round: the next messages of its queue, in the order in
// which they must leave.
type SubjectBatch struct {
	// Subject is the target subject, or DeadLetterQueue.
	Subject  string
	Messages []Message
	// Expired is set if all of the messages have expired or run out of retries. They will not be
	// sent, and need the verdict Expire.
	Expired bool
	// Light is set if the batch is light traffic: the subject has few messages due, and did not come due as one
	// of a crowd. Such a batch should not wait behind a backlog.
	Light bool
}

// QueueFilter says which subject queues to leave out of a round. The zero value leaves out none.
type QueueFilter struct {
	// Busy, if set, reports whether to leave a subject out.
	Busy func(subject string) bool
	// SkipRefusing leaves out the subjects whose targets refuse messages.
	SkipRefusing bool
}
