package api

import (
	"cmp"
	"errors"
	"time"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// The verbs for processors. Each is a single token, so that the permission <name>.api.*.<subject>
// does not allow them.
const (
	ApplyProcessors    = "processors-apply"
	RollbackProcessors = "processors-rollback"
	ClearProcessors    = "processors-clear"
	DiffProcessors     = "processors-diff"
	ShowProcessors     = "processors-show"
	ProcessorsHistory  = "processors-history"
	TestProcessors     = "processors-test"
)

// File is a configuration file. Its name is used only in errors and in the list of versions.
type File struct {
	Name string `json:"file,omitempty"`
	Text string `json:"text"`
}

// ApplyRequest makes a file the next version. The reply is a Changes.
type ApplyRequest struct {
	File
	Condition
}

// Condition makes a change depend on the current version. It is also the request to clear the processors.
type Condition struct {
	// IfVersion, if given, must be the number of the newest version, or the change is refused.
	IfVersion *uint64 `json:"if_version,omitempty"`
}

// RollbackRequest makes a copy of an earlier version the next version. Here the version zero stands
// for the version before the newest or, if the newest is a rollback, before the version that it went back to.
// Before the first version there are no processors. The reply is a Changes.
type RollbackRequest struct {
	VersionRequest
	Condition
}

// ChangeNewest calls show to learn the newest version, and then calls change on condition that this
// version is still the newest. The condition protects against a request that timed out: if an
// instance gets to it later, it cannot undo the changes that were made since.
//
// If another change comes between the two calls, and retryOnConflict is set, it starts over.
func ChangeNewest(
	retryOnConflict bool, show func() (Version, error), change func(Condition) (Changes, error),
) (Changes, error) {
	for {
		newest, err := show()
		if err != nil {
			return Changes{}, err
		}
		changes, err := change(Condition{IfVersion: &newest.Version})
		var refusal *Error
		isConflict := errors.As(err, &refusal) && refusal.Code == problem.Conflict
		if !isConflict || !retryOnConflict {
			return changes, err
		}
	}
}

// VersionRequest names a stored version. Zero stands for the newest.
type VersionRequest struct {
	Version uint64 `json:"version,omitempty"`
}

// The values of Change.Change, which say what happens to a processor between two versions.
const (
	Added   = "added"
	Removed = "removed"
	Changed = "changed"
	Reused  = "reused"
)

// Changes lists the differences between the version From and the new Version. For a diff, it lists
// those between From and the file, and Version is zero.
type Changes struct {
	From       uint64   `json:"from"`
	Version    uint64   `json:"version,omitempty"`
	Same       bool     `json:"same"`
	Reordered  bool     `json:"reordered"`
	Processors []Change `json:"processors"`
	// Instances has the IDs of the instances that run the new version.
	Instances []string `json:"instances,omitempty"`
	// RolledBackTo is the version whose processors a rollback went back to.
	RolledBackTo uint64 `json:"rolled_back_to,omitempty"`
}

// Change says what happens to one processor.
type Change struct {
	Name   string `json:"name"`
	Change string `json:"change"`
}

// Version is a stored version of the processors. In a HistoryReply, Text is empty.
type Version struct {
	Version    uint64    `json:"version"`
	Time       time.Time `json:"time,omitzero"`
	By         string    `json:"by,omitempty"`
	File       string    `json:"file,omitempty"`
	Processors []string  `json:"processors"`
	Text       string    `json:"text,omitempty"`
	// RolledBackTo is the version that this version went back to, by a rollback or by a config file.
	RolledBackTo uint64 `json:"rolled_back_to,omitempty"`
}

// HistoryReply lists the stored versions, newest first.
type HistoryReply struct {
	Versions []Version `json:"versions"`
}

// ProcessorReport says which version one instance runs, and what its processors have done.
type ProcessorReport struct {
	Version uint64            `json:"version"`
	Error   string            `json:"error,omitempty"`
	Counts  []ProcessorCounts `json:"counts,omitempty"`
	// Notice says that the instance's config file is not what runs, because an operator chose otherwise.
	Notice string `json:"notice,omitempty"`
}

// ProcessorCounts counts the calls of one processor. A message that is deferred or retried counts
// again each time.
type ProcessorCounts struct {
	Name     string `json:"name"`
	Seen     uint64 `json:"seen"`
	Filtered uint64 `json:"filtered"`
	Deferred uint64 `json:"deferred"`
	Failed   uint64 `json:"failed"`
	// Unmatched counts the calls that were left out because the processor's "when" was false.
	Unmatched uint64 `json:"unmatched,omitempty"`
	// Shadow is set if the processor runs in shadow mode. The counts above then stay at zero, since they
	// say what has really happened to messages.
	Shadow *ShadowCounts `json:"shadow,omitempty"`
}

// Add adds the counts that another instance has for the same processor.
func (c *ProcessorCounts) Add(other ProcessorCounts) {
	c.Seen += other.Seen
	c.Filtered += other.Filtered
	c.Deferred += other.Deferred
	c.Failed += other.Failed
	c.Unmatched += other.Unmatched
	if other.Shadow != nil {
		c.Shadow = cmp.Or(c.Shadow, &ShadowCounts{})
		c.Shadow.add(other.Shadow)
	}
}

// Content is a message's headers and body. The body is in Body if it is text, and otherwise in
// BodyBase64.
type Content struct {
	Headers    map[string][]string `json:"headers,omitempty"`
	Body       string              `json:"body,omitempty"`
	BodyBase64 []byte              `json:"body_base64,omitempty"`
}

// ContentOf builds a Content. A body counts as text if it is valid UTF-8.
func ContentOf(headers map[string][]string, body []byte) Content {
	if utf8.Valid(body) {
		return Content{Headers: headers, Body: string(body)}
	}
	return Content{Headers: headers, BodyBase64: body}
}

// Bytes returns a copy of the body.
func (c *Content) Bytes() []byte { return append([]byte(c.Body), c.BodyBase64...) }

// ProcessRequest is a whole message. The built-in processor "request" sends it to a user's service,
// and a dry run takes it as a sample.
type ProcessRequest struct {
	Subject string    `json:"subject"`
	ID      string    `json:"id"`
	Tags    []string  `json:"tags,omitempty"`
	Due     time.Time `json:"due,omitzero"`
	DryRun  bool      `json:"dry_run,omitempty"`
	// Shadow is set if the processor runs in shadow mode, so that the reply is only counted.
	Shadow bool `json:"shadow,omitempty"`
	Content
}

// ProcessReply is a user's service's reply to a ProcessRequest. With the action "keep", each field
// that is given replaces that part of the message, and a header whose value is null is removed.
type ProcessReply struct {
	Action string `json:"action"`
	When
	Subject    string             `json:"subject"`
	Headers    map[string]*string `json:"headers"`
	Body       *string            `json:"body"`
	BodyBase64 []byte             `json:"body_base64"`
}

// The default number and the largest number of pending messages in a dry run.
const (
	DefaultTested = 20
	MaxTested     = 100
)

// TestRequest asks for a dry run of a file. It uses Sample if that is given, and otherwise the first
// Limit pending messages that match the pattern Subject. The reply is a TestReply.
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

// The values of TestResult.Outcome.
const (
	OutcomeDelivered = "delivered"
	OutcomeFiltered  = "filtered"
	OutcomeDeferred  = "deferred"
	OutcomeRetried   = "retried"
	OutcomeDead      = "dead"
)

// TestResult says what would happen to a message at its due time.
type TestResult struct {
	Subject string `json:"subject"`
	ID      string `json:"id"`
	// Outcome is delivered, filtered, deferred, retried or dead.
	Outcome   string    `json:"outcome"`
	Processor string    `json:"processor,omitempty"`
	Until     time.Time `json:"until,omitzero"`
	Error     string    `json:"error,omitempty"`
	// Target and Content describe the delivery. Clipped is set if the content was too long to show whole.
	Target string `json:"target,omitempty"`
	Content
	Clipped bool `json:"clipped,omitempty"`
	// Unmatched names the processors whose "when" was false.
	Unmatched []string `json:"unmatched,omitempty"`
	// Shadow has the processors in shadow mode that saw the message. They have no part in Outcome.
	Shadow []ShadowResult `json:"shadow,omitempty"`
}
