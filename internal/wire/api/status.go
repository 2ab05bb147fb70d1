package api

import "time"

// StatusReply describes the whole deployment.
type StatusReply struct {
	// FormatLevel is the format level in force: the lowest of any partition.
	FormatLevel int `json:"format_level"`
	Pending     int `json:"pending"`
	Overdue     int `json:"overdue"`
	// OverduePaused is the part of Overdue that a pause holds back.
	OverduePaused int `json:"overdue_paused"`
	// OverdueRateLimited is the part of Overdue that is not paused, and waits for the turn of a rate limit with a key.
	OverdueRateLimited int `json:"overdue_rate_limited"`
	// OverdueSince is the earliest due time of the other overdue messages.
	OverdueSince time.Time `json:"overdue_since,omitzero"`
	// Lag is how many messages of the log the instance that is furthest behind has yet to read.
	Lag     uint64            `json:"lag"`
	NextDue time.Time         `json:"next_due,omitzero"`
	Ended   map[string]uint64 `json:"ended"`
	// Refusing counts the targets that refuse deliveries. Refusals lists those that began first.
	Refusing int       `json:"refusing"`
	Refusals []Refusal `json:"refusals"`
	Problems []string  `json:"problems"`
	Paused   []Paused  `json:"paused"`
	Sources  []Source  `json:"sources"`
	// Processors has the counts of all instances together.
	Processors []ProcessorCounts `json:"processors"`
	Instances  []Instance        `json:"instances"`
	Partitions []PartitionStatus `json:"partitions"`
	// Vacant lists the instance indexes below InstanceCount that no instance holds.
	InstanceCount int   `json:"instance_count"`
	Vacant        []int `json:"vacant"`
}

// PauseRequest names the pattern to pause or resume.
type PauseRequest struct {
	Subject string `json:"subject"`
}

// PauseReply has the result, which is paused, resumed or not_found. It also lists every pattern that
// is paused after the change.
type PauseReply struct {
	Result string   `json:"result"`
	Paused []Paused `json:"paused"`
}

// Paused is a pattern whose messages are held back. Partial means that only some partitions have the
// pause, because a pause or a resume failed halfway.
type Paused struct {
	Subject string    `json:"subject"`
	Since   time.Time `json:"since"`
	Partial bool      `json:"partial,omitempty"`
}

// Source is a user's stream that feeds the log. Lag is how many of its messages are yet to be copied.
type Source struct {
	Stream string `json:"stream"`
	Filter string `json:"filter"`
	Target string `json:"target"`
	Lag    uint64 `json:"lag"`
	Error  string `json:"error,omitempty"`
	// Cancel is set if the source's messages cancel.
	Cancel bool `json:"cancel,omitempty"`
	// Missed counts the messages that the stream dropped before they were read, or that could not be taken
	// from it. If the filter leaves out some of the stream's subjects, it may count messages on those too.
	Missed uint64 `json:"missed"`
	// Fetched counts the messages that the server did not copy, and that a sidecar took from the stream.
	Fetched uint64 `json:"fetched"`
}

// Refusal describes a target that refuses deliveries. Waiting counts the messages that it holds up.
type Refusal struct {
	Subject string    `json:"subject"`
	Since   time.Time `json:"since"`
	Reason  string    `json:"reason"`
	Waiting int       `json:"waiting"`
}

// Instance is a running sidecar.
type Instance struct {
	ID      string `json:"id"`
	Host    string `json:"host"`
	Version string `json:"version"`
	Indexes []int  `json:"indexes"`
	// Waiting says why the instance does not hold an instance index that it has requested.
	Waiting string `json:"waiting,omitempty"`
	// Processors is the version of the processors that the instance runs.
	Processors uint64 `json:"processors"`
	// ConfigNotice says that the instance's config file is not what runs, because an operator stored a later version.
	ConfigNotice string `json:"config_notice,omitempty"`
	Partitions   []int  `json:"partitions"`
}

// PartitionStatus describes one partition. Owner is empty while no live instance owns it.
type PartitionStatus struct {
	Partition int    `json:"partition"`
	Owner     string `json:"owner"`
	Epoch     uint64 `json:"epoch"`
	Pending   int    `json:"pending"`
	Overdue   int    `json:"overdue"`
}
