// Package streamwatch notices when someone deletes, purges or edits the deployment's own streams.
//
// [Inventory] looks before each session, while it can still be seen what is missing. [Watcher] keeps
// looking while a session runs. [LostCancels] notices that the log has lost its end.
package streamwatch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/buckets"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
)

// checkTimeout bounds one look at all of the deployment's streams.
const checkTimeout = 2 * time.Second

// deploymentStream is one of the deployment's streams, other than the log.
type deploymentStream struct {
	name string
	// contents tells the operator what is lost with the stream.
	contents string
	// permanentSubject is set for a bucket. It has a message unless the bucket was purged.
	permanentSubject string
}

func deploymentStreams(js natsjs.JetStream, deployment names.Deployment) []deploymentStream {
	cancelBucket := provision.BucketNamed(js, deployment.CancelBucket())
	controlBucket := provision.BucketNamed(js, deployment.ControlBucket())
	return []deploymentStream{
		{name: deployment.PagesStream(), contents: "the bodies of pending messages"},
		{name: deployment.IndexStream(), contents: "the checkpoints"},
		{name: deployment.DeadStream(), contents: "the dead letters"},
		{
			name:             cancelBucket.Stream,
			contents:         "the blocks and the cancel records",
			permanentSubject: cancelBucket.Root + buckets.IntactKey,
		},
		{
			name:             controlBucket.Stream,
			contents:         "the processors and the assignment",
			permanentSubject: controlBucket.Root + assignment.PlanKey,
		},
	}
}

// Inventory reports the streams that are missing although a sidecar has worked here before. It must run
// before a session opens, because that creates them again. One goroutine at a time may use it.
type Inventory struct {
	JetStream natsjs.JetStream
	Names     names.Deployment
	Damage    *health.Damage
	Logger    *slog.Logger

	loggedLastRecord bool
}

// Check looks at each stream once. It ignores errors, since the session will meet them too and report them.
func (inv *Inventory) Check(ctx context.Context) {
	js := inv.JetStream
	if !js.Conn().IsConnected() {
		return
	}
	ctx, stop := context.WithTimeout(ctx, checkTimeout)
	defer stop()

	// The first record is written after all streams are created. So if there is one, they all existed.
	record, _ := follow.Get(ctx, js, inv.Names.LogStream(), follow.Query{LastOn: inv.Names.Inner("*", "rec")})
	if record.Seq == 0 {
		return
	}
	// This time is the only sign that the server's whole store was restored from a backup.
	if !inv.loggedLastRecord {
		inv.loggedLastRecord = true
		inv.Logger.Info("continuing from the existing log", "last_record", record.Time)
	}
	all := deploymentStreams(js, inv.Names)
	findings := make([]string, len(all))
	var checks sync.WaitGroup
	for i, stream := range all {
		checks.Go(func() { findings[i] = inv.checkStream(ctx, stream) })
	}
	checks.Wait()
	for _, finding := range health.NonEmpty(findings...) {
		inv.Damage.Report(finding)
	}
}

// checkStream says what was lost with a stream, or returns "".
func (inv *Inventory) checkStream(ctx context.Context, s deploymentStream) string {
	if _, err := inv.JetStream.Stream(ctx, s.name); errors.Is(err, natsjs.ErrStreamNotFound) {
		return fmt.Sprintf("stream %s was deleted, and %s with it; an empty one is created", s.name, s.contents)
	}
	if s.permanentSubject == "" {
		return ""
	}
	key, err := follow.Get(ctx, inv.JetStream, s.name, follow.Query{LastOn: s.permanentSubject})
	if err == nil && key.Seq == 0 {
		return fmt.Sprintf("stream %s was deleted or purged, and %s with it", s.name, s.contents)
	}
	return ""
}
