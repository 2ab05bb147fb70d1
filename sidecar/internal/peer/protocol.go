// Package peer carries the requests and answers that the instances of a deployment send each other.
// It finds the instance to ask, but leaves the content of each reply to package service.
//
// Each instance listens on four subjects of its own:
//
//	query   a [Query] about one partition, answered with a [Report]
//	export  a user's export request, passed on unchanged
//	errand  an [InstanceRequest], answered with an [InstanceReport]
//	answer  an [Answer], which is the result of an entry that the instance wrote to the log
//
// The package also notices other instances' failures. [Watch] ends the lease of one whose process has died, and
// [QueueGroup] keeps users' requests from one that is frozen. Both look for the subscription of its [Presence].
//
// Different versions of delayer run side by side during an upgrade, so these subjects and the JSON
// in this file must not change. An instance refuses a request that has a field it does not know.
package peer

import (
	"github.com/nats-delayer/delayer/internal/ops/activity"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

func querySubject(d names.Deployment, instance string) string {
	return d.Inner("query", "for", instance)
}

func exportSubject(d names.Deployment, instance string) string {
	return d.Inner("export", "for", instance)
}

func instanceRequestSubject(d names.Deployment, instance string) string {
	return d.Inner("errand", "for", instance)
}

func answerSubject(d names.Deployment, instance string) string {
	return d.Inner("answer", "to", instance)
}

// CodeMoved is the error code of an instance that does not follow the partition it was asked about.
const CodeMoved = "moved"

// MaxChartSteps is the most steps that a forecast, or a request for an instance's activity, may have.
const MaxChartSteps = 120

// Query is a question about one partition. Exactly one field besides Partition is set. All times
// in queries and reports are Unix nanoseconds.
type Query struct {
	Partition int `json:"partition"`

	Get      *GetQuery      `json:"get,omitempty"`
	Content  *ContentQuery  `json:"content,omitempty"`
	List     *ListQuery     `json:"list,omitempty"`
	Sweep    *SweepQuery    `json:"sweep,omitempty"`
	Known    *KnownQuery    `json:"known,omitempty"`
	Pauses   bool           `json:"pauses,omitempty"`
	Status   bool           `json:"status,omitempty"`
	Forecast *ForecastQuery `json:"forecast,omitempty"`
	// HasHolds asks which holds of an import are in force already.
	HasHolds []api.Control `json:"has_holds,omitempty"`
	// ExportedIDs names messages by their default IDs, and asks for the IDs that they have in an export.
	ExportedIDs []GetQuery `json:"exported_ids,omitempty"`
}

// Report is a partition's reply to a Query. Only the fields that belong to that query are set.
type Report struct {
	// Messages is the reply to Get and to List.
	Messages []api.Message `json:"messages,omitempty"`
	Content  *Content      `json:"content,omitempty"`
	// More reports that a list continues after Messages.
	More   bool          `json:"more,omitempty"`
	Sweep  *SweepReport  `json:"swept,omitempty"`
	Known  *KnownReport  `json:"known,omitempty"`
	Pauses []Pause       `json:"pauses,omitempty"`
	Status *StatusReport `json:"status,omitempty"`
	// Forecast has the number of messages that come due in each step.
	Forecast []int  `json:"forecast,omitempty"`
	HasHolds []bool `json:"has_holds,omitempty"`
	// ExportedIDs has "" for a message that is not pending.
	ExportedIDs []string `json:"exported_ids,omitempty"`
}

// GetQuery asks for one message, which may be pending or in the history.
type GetQuery struct {
	Target string `json:"target"`
	ID     string `json:"id"`
}

// ContentQuery asks for a pending message's headers, and for up to BodyBytes of its body.
type ContentQuery struct {
	GetQuery
	BodyBytes int `json:"body_bytes"`
}

// Content is a message's packed headers and its body, or the beginning of them. Both travel in
// base64, because a JSON string can need six bytes for each byte of the original.
type Content struct {
	Header []byte `json:"header"`
	Body   []byte `json:"body"`
	// Size is the length of the whole body.
	Size int `json:"size"`
	// Clipped reports that some of the headers or some of the body was left out.
	Clipped bool `json:"clipped,omitempty"`
	// Lost reports that the page which held the body is missing or damaged.
	Lost bool `json:"lost,omitempty"`
}

// Selection is an [api.Selection] that has been validated, with its times made absolute. A time of
// zero sets no bound.
type Selection struct {
	Pattern   string `json:"pattern"`
	Tag       string `json:"tag"`
	DueFrom   int64  `json:"due_from"`
	DueBefore int64  `json:"due_before"`
}

// ListQuery asks for the selected messages in due order, starting after the given position.
type ListQuery struct {
	Selection
	AfterDue int64  `json:"after_due"`
	AfterSeq uint64 `json:"after_seq"`
	Limit    int    `json:"limit"`
	// IDPrefix and Recurring narrow the selection further. Only the dashboard sets them.
	IDPrefix  string `json:"id_prefix,omitempty"`
	Recurring bool   `json:"recurring,omitempty"`
}

// SweepQuery asks for the selected messages in the order of their sequences, from Next to UpTo. A
// bulk change uses it to find the messages to change.
type SweepQuery struct {
	Selection
	Next      uint64 `json:"next"`
	UpTo      uint64 `json:"up_to"`
	CountOnly bool   `json:"count_only"`
}

// SweepReport is the reply to a SweepQuery.
type SweepReport struct {
	Count int `json:"count"`
	// Seqs is empty if the query only counts.
	Seqs []uint64 `json:"seqs"`
	// Next is the sequence to continue from, or zero if the partition has no more.
	Next uint64 `json:"next"`
}

// KnownQuery asks which messages of an import the partition already knows, and whether it has the
// receipt for the whole batch.
type KnownQuery struct {
	Keys    []ImportKey `json:"keys"`
	Receipt string      `json:"receipt"`
}

// ImportKey identifies an imported message.
type ImportKey struct {
	// Name is the subject, a space and the ID. It travels in base64 for the same reason as Content.
	Name []byte `json:"n"`
	// Scheduled is when the message was first scheduled, before it was exported.
	Scheduled int64 `json:"t"`
	Due       int64 `json:"d,omitempty"`
	// Attempt and Delivery describe the failure that a retry follows.
	Attempt  uint32 `json:"a,omitempty"`
	Delivery string `json:"f,omitempty"`
}

// KnownReport is the reply to a KnownQuery.
type KnownReport struct {
	// States has the message's state for each key, or zero if the message is not known.
	States     []byte `json:"states"`
	HasReceipt bool   `json:"has_receipt"`
}

// ForecastQuery asks how many messages come due in each of Steps intervals of Width nanoseconds.
type ForecastQuery struct {
	From  int64 `json:"from"`
	Width int64 `json:"width"`
	Steps int   `json:"steps"`
}

// StatusReport is the status of one partition.
type StatusReport struct {
	// Lag is how many messages of the log the instance has yet to read.
	Lag       uint64   `json:"lag"`
	Owner     string   `json:"owner"`
	Epoch     uint64   `json:"epoch"`
	ClaimedAt int64    `json:"claimed_at"`
	Level     int      `json:"level,omitempty"`
	Stats     Stats    `json:"stats"`
	Pauses    []Pause  `json:"pauses"`
	Problems  []string `json:"problems"`
	// IndexUsage is the fraction of --index-limit that is in use.
	IndexUsage float64 `json:"index_usage"`
}

// Stats counts a partition's messages. It is a copy of the tracker's type, as Refusal and Pause
// are, so that a change in the tracker cannot change the JSON.
type Stats struct {
	// Pending counts the messages that have not ended. Overdue counts those among them that are
	// due, and Paused counts the overdue ones that a pause holds back.
	Pending int `json:"Pending"`
	Overdue int `json:"Overdue"`
	Paused  int `json:"Paused"`
	// RateLimited counts the other overdue ones that wait for the turn of a rate limit with a key.
	RateLimited int `json:"RateLimited,omitempty"`
	// NextDue is the earliest due time. OldestDue is the earliest due time of the overdue messages
	// that neither holds back. Each is [model.Never] if there is no such message.
	NextDue   int64 `json:"NextDue"`
	OldestDue int64 `json:"OldestDue"`
	// Ended counts the messages that have ended, by final state.
	Ended model.StateCounts `json:"Ended"`
	// Refusing counts the targets that refuse deliveries, and Refusals lists the oldest few.
	Refusing int       `json:"Refusing"`
	Refusals []Refusal `json:"Refusals"`
}

// Refusal describes a target that refuses deliveries.
type Refusal struct {
	Subject string `json:"Lane"`
	Since   int64  `json:"Since"`
	Reason  string `json:"Reason"`
	Waiting int    `json:"Waiting"`
}

// Pause is a subject pattern whose messages are held back.
type Pause struct {
	Pattern string `json:"Pattern"`
	Since   int64  `json:"Since"`
}

// InstanceRequest is a request to an instance as a whole. With no field set, it only asks for the
// instance's report.
type InstanceRequest struct {
	// Check asks whether the instance can build the processors in a file.
	Check *api.File `json:"check,omitempty"`
	// Sync tells the instance to run the newest stored version of the processors.
	Sync bool `json:"sync,omitempty"`
	// Activity asks what the instance has done during a span of time.
	Activity *activity.Span `json:"activity,omitempty"`
}

// InstanceReport is the reply to an InstanceRequest.
type InstanceReport struct {
	api.ProcessorReport
	// Refusal says why the instance cannot build the file that it was asked to check.
	Refusal  string            `json:"refusal,omitempty"`
	Problems []string          `json:"problems,omitempty"`
	Activity []activity.Counts `json:"activity,omitempty"`
}

// Answer is the result of applying an entry, on its way to the instance that wrote the entry.
type Answer struct {
	// Ask is the value of the entry's Delayer-Ask header.
	Ask string `json:"ask"`
	// Done counts the messages that the entry cancelled or moved, and TooLate those that had left.
	Done    int `json:"done"`
	TooLate int `json:"too_late"`
	// Message is the message that the entry scheduled, or the last one that it found.
	Message api.Message `json:"message"`
	// Refusal says why the entry was refused, if it was.
	Refusal string `json:"refusal,omitempty"`
}
