package marker

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	// stopKey is the key of the stop note in the control bucket.
	stopKey = "stopped"
	// maxCauseBytes is how much of a stop note's cause LastStop shows.
	maxCauseBytes = 2000
)

// stop is the stored form of a stop note.
type stop struct {
	Format int    `json:"format"`
	Host   string `json:"host"`
	Cause  string `json:"cause"`
	// Level is the format level of the sidecar that stopped. It is zero for level 1.
	Level level.Level `json:"level,omitempty"`
}

// NoteStop stores a stop note, which says why the sidecar on host gave up. It writes nothing, and
// returns an error, if a newer delayer owns the control bucket.
func NoteStop(ctx context.Context, js natsjs.JetStream, d names.Deployment, host string, cause error) error {
	bucket := provision.BucketNamed(js, d.ControlBucket())
	stream, err := js.Stream(ctx, bucket.Stream)
	if err != nil {
		return err
	}
	if err := provision.CheckFormat(&stream.CachedInfo().Config); err != nil {
		return err
	}

	note := stop{Format: format, Host: host, Cause: provision.Reason(cause), Level: level.Current}
	value, _ := json.Marshal(note) // Strings and numbers always encode.
	_, err = js.PublishMsg(ctx, bucket.PutMsg(stopKey, value, 0), natsjs.WithRetryAttempts(0))
	return err
}

// LastStop returns a sentence that says where, when and why a sidecar last gave up. It returns "" if
// there is no stop note, either because no sidecar gave up or because a sidecar has run since.
func LastStop(ctx context.Context, js natsjs.JetStream, d names.Deployment) (string, error) {
	bucket := provision.BucketNamed(js, d.ControlBucket())
	msg, err := follow.Get(ctx, js, bucket.Stream, follow.Query{LastOn: bucket.Root + stopKey})
	if len(msg.Data) == 0 {
		return "", err
	}

	var note stop
	decodeErr := json.Unmarshal(msg.Data, &note)
	if decodeErr == nil && note.Format == format && note.Level == 0 {
		// Once the deployment has left level 1, a sidecar of that level has to stop, and that is no fault.
		revision, err := levelRevision(ctx, js, d)
		if revision > 0 {
			return "", err
		}
	}
	cause := note.Cause
	switch {
	case note.Format > format:
		cause = fmt.Sprintf("its note has format %d, and this delayer reads up to %d; upgrade delayer",
			note.Format, format)
	case decodeErr != nil:
		cause = "its note cannot be read; see its log"
	}
	return fmt.Sprintf("the sidecar on %s stopped at %s: %s",
		problem.Quote(note.Host), msg.Time.UTC().Format(time.RFC3339), problem.Line(cause, maxCauseBytes)), nil
}

// ClearStop deletes the stop note, if there is one. A sidecar calls it once it is running.
func ClearStop(ctx context.Context, js natsjs.JetStream, d names.Deployment) error {
	last, err := LastStop(ctx, js, d)
	if last == "" {
		return err
	}
	bucket := provision.BucketNamed(js, d.ControlBucket())
	_, err = js.PublishMsg(ctx, bucket.DeleteMsg(stopKey, time.Minute), natsjs.WithRetryAttempts(0))
	return err
}
