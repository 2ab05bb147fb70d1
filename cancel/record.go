package cancel

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// recordFormat is the version of a cancel record that this delayer writes, and the highest that it
// reads.
const recordFormat = 1

// Record is a cancel record: what came of the last cancel of an ID on a subject. The sidecar stores
// it as JSON under the key that [RecordKey] returns, and keeps it for as long as --history says.
type Record struct {
	// Format is the version of the stored form. It is 1.
	Format int `json:"format"`
	// Subject is the subject that the message was to be delivered to.
	Subject string `json:"subject"`
	// ID is the message's ID, not escaped.
	ID string `json:"id"`
	// Seq is the message's sequence, or 0 if there was no message with the ID. If you use an ID more
	// than once, Seq tells you which message the cancel met.
	Seq uint64 `json:"seq,omitempty"`
	// Result is one of:
	//   - "cancelled": the message is never delivered.
	//   - "too_late": the message has been delivered, or is on its way.
	//   - "not_found": there was no message to cancel.
	Result string `json:"result"`
	// By says what made the cancel. It is "id", "tag", "hold" or "block".
	By string `json:"by"`
	// Time is when the result was decided, by the broker's clock.
	Time time.Time `json:"time"`
}

// DecodeRecord decodes the value of a key that [RecordKey] returned. It returns an error if the
// value is not a cancel record, or if it has a newer format than this version of the package reads.
func DecodeRecord(value []byte) (Record, error) {
	if len(value) == 0 {
		return Record{}, fmt.Errorf("value %q is not a cancel record; if it came from a watcher, "+
			"skip the entries that mark a key as deleted", value)
	}
	var record Record
	err := json.Unmarshal(value, &record)
	// The format is checked first, because a newer format may be the reason why decoding failed.
	if record.Format > recordFormat {
		return Record{}, fmt.Errorf("the cancel record has format %d, and this delayer reads up to %d; upgrade delayer",
			record.Format, recordFormat)
	}

	const fix = "pass the value of a key that RecordKey returned"
	if err != nil {
		return Record{}, fmt.Errorf("value %s is not a cancel record (%w); %s", problem.Quote(string(value)), err, fix)
	}
	if record.Format < 1 || record.Result == "" {
		return Record{}, fmt.Errorf("value %s is not a cancel record (it needs a format and a result); %s",
			problem.Quote(string(value)), fix)
	}
	return record, nil
}
