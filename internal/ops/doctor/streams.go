package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
)

// stream is one of the deployment's streams or buckets. It has either its info or an error.
type stream struct {
	name string
	info *natsjs.StreamInfo
	err  error
}

func (s stream) isMissing() bool { return errors.Is(s.err, natsjs.ErrStreamNotFound) }

func (e *exam) log() stream { return e.streams[0] }

// specs are the sidecar's own, in the order of e.streams.
func (e *exam) specs() []provision.Spec {
	layout := e.Layout
	if layout.Replicas = max(layout.Replicas, 1); layout.Subjects == nil {
		layout.Subjects = []string{">"}
	}
	control := provision.BucketSpec(natsjs.KeyValueConfig{Bucket: e.Names.ControlBucket(), History: 1, Replicas: layout.Replicas})
	control.Consumers = 2 // for the leases, and for the processors
	return append(layout.Specs(e.conn.MaxPayload()), cancel.Config{Bucket: e.Names.CancelBucket(), Replicas: layout.Replicas}.Spec(), control)
}

func (e *exam) readStreams(ctx context.Context) {
	for _, spec := range e.specs() {
		s, sent := stream{name: spec.Config.Name}, time.Now()
		handle, err := askJetStream(ctx, e, func(ctx context.Context) (natsjs.Stream, error) { return e.js.Stream(ctx, s.name) })
		if s.err = err; err == nil {
			s.info = handle.CachedInfo()
			e.readClock("the leader of "+s.name, sent, s.info.TimeStamp)
		}
		e.streams = append(e.streams, s)
	}
}

// checkSubjects looks for users' streams that are in the way. It returns an obstacle if one captures the API.
func (e *exam) checkSubjects(ctx context.Context) (apiErr error) {
	requests := e.Names.API(">", "")
	wanted := []string{requests}
	for i, spec := range e.specs() {
		if e.streams[i].isMissing() {
			wanted = append(wanted, spec.Config.Subjects...)
		}
	}
	for _, subject := range wanted {
		name, err := askJetStream(ctx, e, func(ctx context.Context) (string, error) { return e.js.StreamNameBySubject(ctx, subject) })
		switch {
		case errors.Is(err, natsjs.ErrStreamNotFound):
		case err != nil:
			e.add(subjects, Skipped, "%v", err)
			return apiErr
		default:
			e.add(subjects, Fault, "stream %s captures some of %s, which this deployment needs", name, subject).
				fix("narrow that stream's subjects, or change --name, --prefix or --subjects", e.nats("stream", "info", name))
			if subject == requests {
				apiErr = obstacle("stream " + name + " would store the request")
			}
		}
	}
	e.pass(subjects, "no other stream captures this deployment's subjects")
	return apiErr
}

// captured are the targets that the log has under the prefix.
func (e *exam) captured() (patterns []string) {
	if info := e.log().info; info != nil {
		for _, subject := range info.Config.Subjects {
			if target, found := strings.CutPrefix(subject, e.Names.Publish("")); found {
				patterns = append(patterns, target)
			}
		}
	}
	return patterns
}

func (e *exam) checkStreams() {
	if e.Subjects == nil {
		e.Subjects = e.captured()
	}
	var missing, unread []string
	var reason obstacle
	for i, spec := range e.specs() {
		switch s := e.streams[i]; {
		case s.info != nil:
			e.checkStream(&s.info.Config, spec)
		case s.isMissing():
			missing = append(missing, s.name)
		case reason != "" && errors.As(s.err, new(obstacle)), errors.As(s.err, &reason):
			unread = append(unread, s.name)
		default:
			e.add(streams, Fault, "stream %s cannot be read: %v", s.name, s.err).fix("see the server's log; in a cluster, most of its replicas must be up", "")
		}
	}
	switch {
	case len(unread) > 1 && len(unread) < len(e.streams):
		e.add(streams, Skipped, "%s: %s", strings.Join(unread, ", "), reason)
	case unread != nil:
		e.add(streams, Skipped, "%s", reason)
	}
	if len(missing) == len(e.streams) {
		e.pass(streams, "there are none yet; the first sidecar creates them")
	} else if missing != nil {
		e.add(streams, Warning, "some are missing: %s", strings.Join(missing, ", ")).
			fix("if they were deleted, restore them from a backup; else a sidecar creates them, empty, when it starts", "")
	}
	e.pass(streams, "all %d streams and buckets have safe settings", len(e.streams))
}

func (e *exam) checkStream(got *natsjs.StreamConfig, spec provision.Spec) {
	err := spec.Check(got)
	if log := e.log().info; log != nil {
		err = cmp.Or(err, e.CheckReplicas(got, log.Config.Replicas))
	}
	var unsafe *provision.UnsafeError
	switch {
	case errors.As(err, &unsafe):
		finding := e.add(streams, Fault, "stream %s is unsafe: %s", got.Name, unsafe.Findings)
		if edit := unsafe.Edit(); edit != nil {
			finding.fix("edit it", e.nats(edit...))
		} else {
			finding.fix("no edit undoes that, so "+e.remaking(got.Name), "")
		}
	case err != nil:
		e.addOwn(streams, provision.Reason(err), "")
	case got.Storage != natsjs.FileStorage:
		e.add(streams, Warning, "stream %s is in memory, and is lost when its server stops", got.Name).fix(e.remaking(got.Name), "")
	case got.Replicas < e.Replicas:
		e.add(streams, Warning, "stream %s has %d of %d replicas", got.Name, got.Replicas, e.Replicas).
			fix("edit it", e.nats("stream", "edit", got.Name, fmt.Sprint("--replicas=", e.Replicas)))
	}
	if err != nil {
		e.told = append(e.told, provision.Reason(err))
	}
}

func (e *exam) remaking(name string) string {
	if together := []string{e.Names.LogStream(), e.Names.PagesStream(), e.Names.IndexStream()}; slices.Contains(together, name) {
		return `save what is pending with "delayer export", stop the sidecars, delete ` + strings.Join(together, ", ") + ", start again and import it"
	}
	return "save what it holds, stop the sidecars, delete it, and start again"
}
