package api

// Batch says which part of a bulk change one request is for. A bulk change takes several requests,
// because each of them does a limited amount of work. See [InBatches].
type Batch struct {
	// DryRun counts the matches, and changes nothing.
	DryRun bool `json:"dry_run,omitempty"`
	// UpTo is the UpTo of an earlier reply. It leaves out the messages that were stored since.
	UpTo uint64 `json:"up_to,omitempty"`
	// After is the Next of the previous reply.
	After string `json:"after,omitempty"`
}

// CancelMatchingRequest cancels each message of a selection. The reply is a BulkReply.
type CancelMatchingRequest struct {
	Selection
	Batch
}

// MoveMatchingRequest gives each message of a selection the same new due time, plus up to Jitter.
// The reply is a BulkReply.
type MoveMatchingRequest struct {
	Selection
	When
	Jitter string `json:"jitter,omitempty"`
	Batch
}

// RetryDeadRequest schedules the dead letters that match Subject and Code again. When, Headers and
// To change the messages first, and a header with an empty value is removed. The reply is a BulkReply.
type RetryDeadRequest struct {
	Subject string `json:"subject,omitempty"` // a pattern
	Code    string `json:"code,omitempty"`
	When
	Headers Headers `json:"headers,omitempty"`
	To      string  `json:"to,omitempty"`
	Batch
}

// MaxProblems is the most reasons that a BulkReply gives for dead letters that were not retried.
const MaxProblems = 10

// BulkReply is the result of one batch. A match that is neither Done nor TooLate is a message that
// had ended meanwhile, or a dead letter that could not be retried.
type BulkReply struct {
	Matched  int      `json:"matched"`
	Done     int      `json:"done"`
	TooLate  int      `json:"too_late"`
	Problems []string `json:"problems,omitempty"`
	// UpTo is the last sequence that the bulk change covers.
	UpTo uint64 `json:"up_to"`
	// Next is the cursor for the next request. It is empty once the change is complete.
	Next string `json:"next,omitempty"`
}

// InBatches repeats a request until the bulk change is complete, and returns the sum of the replies.
// After an error, the sum says what had been done until then.
func InBatches(batch Batch, request func(Batch) (BulkReply, error)) (BulkReply, error) {
	var total BulkReply
	for {
		reply, err := request(batch)
		if err != nil {
			return total, err
		}
		total.Matched += reply.Matched
		total.Done += reply.Done
		total.TooLate += reply.TooLate
		total.UpTo = reply.UpTo
		kept := min(len(reply.Problems), MaxProblems-len(total.Problems))
		total.Problems = append(total.Problems, reply.Problems[:kept]...)
		if reply.Next == "" {
			return total, nil
		}
		batch.UpTo = reply.UpTo
		batch.After = reply.Next
	}
}
