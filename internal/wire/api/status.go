package api

import "time"

// StatusReply describes the whole deployment.
type StatusReply struct {
	Pending int `json:"pending"`
	Overdue int `json:"overdue"`
	// OverduePaused is the part of Overdue that a pause holds back.
	OverduePaused int `json:"overdue_paused"`
	// OverdueSince is the first due time of the rest.
	OverdueSince time.Time `json:"overdue_since,omitzero"`
	// Lag is how many messages of the log the instance that is furthest behind has yet to read.
	Lag     uint64            `json:"lag"`
	NextDue time.Time         `json:"next_due,omitzero"`
	Ended   map[string]uint64 `json:"ended"`
	// Refusing counts the targets that refuse. Refusals lists those that have done so longest.
	Refusing int       `json:"refusing"`
	Refusals []Refusal `json:"refusals"`
	Problems []string  `json:"problems"`
	Paused   []Paused  `json:"paused"`
	Sources  []Source  `json:"sources"`
	// Processors has the counts of all instances together.
	Processors []ProcessorCounts `json:"processors"`
	Instances  []Instance        `json:"instances"`
	Partitions []PartitionStatus `json:"partitions"`
	// Vacant are the indexes below InstanceCount that no instance holds.
	InstanceCount int   `json:"instance_count"`
	Vacant        []int `json:"vacant"`
}

// PauseRequest names the pattern to pause or resume.
type PauseRequest struct {
	Subject string `json:"subject"`
}

// PauseReply has the result, which is paused, resumed or not_found, and all that is paused by then.
type PauseReply struct {
	Result string   `json:"result"`
	Paused []Paused `json:"paused"`
}

// Paused is a pattern that holds its subjects back. It is partial if a pause or a resume of it failed halfway.
type Paused struct {
	Subject string    `json:"subject"`
	Since   time.Time `json:"since"`
	Partial bool      `json:"partial,omitempty"`
}

// Source is a stream that feeds the log. Lag is how many of its messages the log has yet to take.
type Source struct {
	Stream string `json:"stream"`
	Filter string `json:"filter"`
	Target string `json:"target"`
	Lag    uint64 `json:"lag"`
	Error  string `json:"error,omitempty"`
}

// Refusal is a target that takes no messages.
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
	// Waiting says why it lacks an index that it wants.
	Waiting string `json:"waiting,omitempty"`
	// Processors is the version of its chain.
	Processors uint64 `json:"processors"`
	Partitions []int  `json:"partitions"`
}

// PartitionStatus is one partition. Owner is empty while no live instance owns it.
type PartitionStatus struct {
	Partition int    `json:"partition"`
	Owner     string `json:"owner"`
	Epoch     uint64 `json:"epoch"`
	Pending   int    `json:"pending"`
	Overdue   int    `json:"overdue"`
}
