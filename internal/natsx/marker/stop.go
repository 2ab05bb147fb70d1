package marker

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	stopKey       = "stopped"
	maxCauseBytes = 2000
)

type stop struct {
	Format int    `json:"format"`
	Host   string `json:"host"`
	Cause  string `json:"cause"`
}

// NoteStop leaves the cause of a sidecar's giving up in the control bucket, unless that is of a newer format.
func NoteStop(ctx context.Context, js natsjs.JetStream, d names.Deployment, host string, cause error) error {
	kv := provision.BucketNamed(js, d.ControlBucket())
	stream, err := js.Stream(ctx, kv.Stream)
	if err == nil {
		err = provision.CheckFormat(&stream.CachedInfo().Config)
	}
	if err != nil {
		return err
	}
	value, _ := json.Marshal(stop{format, host, provision.Reason(cause)}) // strings and numbers always encode
	_, err = js.PublishMsg(ctx, kv.Put(stopKey, value, 0), natsjs.WithRetryAttempts(0))
	return err
}

// LastStop says when, where and why a sidecar gave up, or is "" if one has been at work since.
func LastStop(ctx context.Context, js natsjs.JetStream, d names.Deployment) (string, error) {
	kv := provision.BucketNamed(js, d.ControlBucket())
	got, err := follow.Get(ctx, js, kv.Stream, follow.Which{LastOn: kv.Root + stopKey})
	if len(got.Data) == 0 {
		return "", err
	}
	var s stop
	if unreadable := json.Unmarshal(got.Data, &s); s.Format > format {
		s.Cause = fmt.Sprintf("its note has format %d, and this delayer reads up to %d; upgrade delayer", s.Format, format)
	} else if unreadable != nil {
		s.Cause = "its note cannot be read; see its log"
	}
	return fmt.Sprintf("the sidecar on %s stopped at %s: %s", problem.Quote(s.Host), got.Time.UTC().Format(time.RFC3339), problem.Line(s.Cause, maxCauseBytes)), nil
}

// ClearStop is for a sidecar that is at work.
func ClearStop(ctx context.Context, js natsjs.JetStream, d names.Deployment) error {
	last, err := LastStop(ctx, js, d)
	if last != "" {
		_, err = js.PublishMsg(ctx, provision.BucketNamed(js, d.ControlBucket()).Delete(stopKey, time.Minute), natsjs.WithRetryAttempts(0))
	}
	return err
}
