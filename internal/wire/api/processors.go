package api

import (
	"errors"
	"time"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// The verbs for processors. Each is one token, so that leave to use <name>.api.*.<subject> is not leave to use them.
const (
	ApplyProcessors    = "processors-apply"
	RollbackProcessors = "processors-rollback"
	ClearProcessors    = "processors-clear"
	DiffProcessors     = "processors-diff"
	ShowProcessors     = "processors-show"
	ProcessorsHistory  = "processors-history"
	TestProcessors     = "processors-test"
)

// File is a configuration file. Its name is only for errors and the history.
type File struct {
	Name string `json:"file,omitempty"`
	Text string `json:"text"`
}

// ApplyRequest makes a file the next version. The reply is a Changes.
type ApplyRequest struct {
	File
	Condition
}

// Condition is the whole of a request to clear.
type Condition struct {
	// IfVersion, if given, must be the newest.
	IfVersion *uint64 `json:"if_version,omitempty"`
}

// RollbackRequest has zero for the version before the newest.
type RollbackRequest struct {
	VersionRequest
	Condition
}

// ChangeNewest makes a change on condition of the version that is the newest now. So a request that was
// given up on, and that an instance gets to later, cannot undo what came after it. If another change
// comes between, and again is set, it goes on top of that one.
func ChangeNewest(again bool, show func() (Version, error), change func(Condition) (Changes, error)) (Changes, error) {
	for {
		newest, err := show()
		if err != nil {
			return Changes{}, err
		}
		changes, err := change(Condition{IfVersion: &newest.Version})
		if refusal := (*Error)(nil); !again || !errors.As(err, &refusal) || refusal.Code != problem.Conflict {
			return changes, err
		}
	}
}

// VersionRequest names a version. Zero is the newest.
type VersionRequest struct {
	Version uint64 `json:"version,omitempty"`
}

// What becomes of a processor from one version to another.
const (
	Added   = "added"
	Removed = "removed"
	Changed = "changed"
	Reused  = "reused"
)

// Changes lead from one version to another, or for a diff to a file.
type Changes struct {
	From       uint64   `json:"from"`
	Version    uint64   `json:"version,omitempty"`
	Same       bool     `json:"same"`
	Reordered  bool     `json:"reordered"`
	Processors []Change `json:"processors"`
	// Instances are those that run it.
	Instances []string `json:"instances,omitempty"`
}

// Change is one processor's.
type Change struct {
	Name   string `json:"name"`
	Change string `json:"change"`
}

// Version is a stored one. In a history it has no text.
type Version struct {
	Version    uint64    `json:"version"`
	Time       time.Time `json:"time,omitzero"`
	By         string    `json:"by,omitempty"`
	File       string    `json:"file,omitempty"`
	Processors []string  `json:"processors"`
	Text       string    `json:"text,omitempty"`
}

// HistoryReply has the newest first.
type HistoryReply struct {
	Versions []Version `json:"versions"`
}

// ProcessorReport is what one instance runs.
type ProcessorReport struct {
	Version uint64            `json:"version"`
	Error   string            `json:"error,omitempty"`
	Counts  []ProcessorCounts `json:"counts,omitempty"`
}

// ProcessorCounts are of calls. A message that is put off or retried counts each time.
type ProcessorCounts struct {
	Name     string `json:"name"`
	Seen     uint64 `json:"seen"`
	Filtered uint64 `json:"filtered"`
	Deferred uint64 `json:"deferred"`
	Failed   uint64 `json:"failed"`
}

// Content is a message's headers, and its body as text or else in base64.
type Content struct {
	Headers    map[string][]string `json:"headers,omitempty"`
	Body       string              `json:"body,omitempty"`
	BodyBase64 []byte              `json:"body_base64,omitempty"`
}

// ContentOf spells a body as text if it is.
func ContentOf(headers map[string][]string, body []byte) Content {
	if utf8.Valid(body) {
		return Content{Headers: headers, Body: string(body)}
	}
	return Content{Headers: headers, BodyBase64: body}
}

// Bytes is the body.
func (c *Content) Bytes() []byte { return append([]byte(c.Body), c.BodyBase64...) }

// ProcessRequest is a whole message: one that a request processor asks about, or a sample for a dry run.
type ProcessRequest struct {
	Subject string    `json:"subject"`
	ID      string    `json:"id"`
	Tags    []string  `json:"tags,omitempty"`
	Due     time.Time `json:"due,omitzero"`
	DryRun  bool      `json:"dry_run,omitempty"`
	Content
}

// ProcessReply is a service's answer. With keep, what it gives replaces what the message has, and a null header is removed.
type ProcessReply struct {
	Action string `json:"action"`
	When
	Subject    string             `json:"subject"`
	Headers    map[string]*string `json:"headers"`
	Body       *string            `json:"body"`
	BodyBase64 []byte             `json:"body_base64"`
}

// How many pending messages a dry run takes.
const (
	DefaultTested = 20
	MaxTested     = 100
)

// TestRequest is a dry run of a file on a sample, or else on the first pending messages of a pattern.
type TestRequest struct {
	File
	Sample  *ProcessRequest `json:"sample,omitempty"`
	Subject string          `json:"subject,omitempty"`
	Limit   int             `json:"limit,omitempty"`
}

// TestReply has a result for each message.
type TestReply struct {
	Results []TestResult `json:"results"`
}

// TestResult is what would become of a message at its due time.
type TestResult struct {
	Subject string `json:"subject"`
	ID      string `json:"id"`
	// Outcome is delivered, filtered, deferred, retried or dead.
	Outcome   string    `json:"outcome"`
	Processor string    `json:"processor,omitempty"`
	Until     time.Time `json:"until,omitzero"`
	Error     string    `json:"error,omitempty"`
	// Target and Content are those of the delivery. Clipped is set if they were too long to show whole.
	Target string `json:"target,omitempty"`
	Content
	Clipped bool `json:"clipped,omitempty"`
}
