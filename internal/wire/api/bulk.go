package api

// Batch is one request's part of a bulk change.
type Batch struct {
	DryRun bool `json:"dry_run,omitempty"`
	// UpTo leaves out what was stored after an earlier reply's. After is the Next of the reply before.
	UpTo  uint64 `json:"up_to,omitempty"`
	After string `json:"after,omitempty"`
}

// CancelMatchingRequest cancels each message of a selection.
type CancelMatchingRequest struct {
	Selection
	Batch
}

// MoveMatchingRequest gives them all one due time, and up to Jitter after it.
type MoveMatchingRequest struct {
	Selection
	When
	Jitter string `json:"jitter,omitempty"`
	Batch
}

// RetryDeadRequest schedules dead letters again. When, Headers and To repair them; an empty header is removed.
type RetryDeadRequest struct {
	Subject string `json:"subject,omitempty"` // a pattern
	Code    string `json:"code,omitempty"`
	When
	Headers map[string][]string `json:"headers,omitempty"`
	To      string              `json:"to,omitempty"`
	Batch
}

// MaxProblems is how many reasons a BulkReply gives for dead letters that stay.
const MaxProblems = 10

// BulkReply counts what matched. What is neither done nor too late had ended meanwhile or, of dead letters, stays.
type BulkReply struct {
	Matched  int      `json:"matched"`
	Done     int      `json:"done"`
	TooLate  int      `json:"too_late"`
	Problems []string `json:"problems,omitempty"`
	UpTo     uint64   `json:"up_to"`
	// Next is empty once all is done.
	Next string `json:"next,omitempty"`
}

// InBatches makes requests until all is done, and returns the sum of their replies, after an error too.
func InBatches(batch Batch, request func(Batch) (BulkReply, error)) (total BulkReply, _ error) {
	for {
		reply, err := request(batch)
		if err != nil {
			return total, err
		}
		total.Matched, total.Done, total.TooLate, total.UpTo = total.Matched+reply.Matched, total.Done+reply.Done, total.TooLate+reply.TooLate, reply.UpTo
		total.Problems = append(total.Problems, reply.Problems[:min(len(reply.Problems), MaxProblems-len(total.Problems))]...)
		if batch.UpTo, batch.After = reply.UpTo, reply.Next; reply.Next == "" {
			return total, nil
		}
	}
}
