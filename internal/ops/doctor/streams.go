package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/buckets"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/jetstream"
)

// stream is what the server said about one of the deployment's streams or buckets. Exactly one of
// info and err is set.
type stream struct {
	name string
	info *natsjs.StreamInfo
	err  error
}

func (s stream) isMissing() bool {
	return errors.Is(s.err, natsjs.ErrStreamNotFound)
}

// specs returns what a sidecar requires of each stream and bucket, given the settings known so far.
// The log comes first, and the control bucket last.
func (e *exam) specs() []provision.Spec {
	layout := e.config.Layout
	layout.Replicas = 1
	if e.streams != nil {
		layout.Replicas = e.wantedReplicas()
	}
	layout.Subjects = layout.SubjectsOrAll()
	return append(jetstream.Specs(layout, e.conn.MaxPayload()),
		buckets.CancelSpec(layout),
		buckets.ControlSpec(layout),
	)
}

func (e *exam) logStream() stream     { return e.streams[0] }
func (e *exam) controlBucket() stream { return e.streams[len(e.streams)-1] }

// readStreams asks the server about each stream and bucket, and takes a reading of each leader's clock.
func (e *exam) readStreams(ctx context.Context) {
	for _, spec := range e.specs() {
		name := spec.Config.Name
		sent := time.Now()
		handle, err := askJetStream(ctx, e.asker, func(ctx context.Context) (natsjs.Stream, error) {
			return e.js.Stream(ctx, name)
		})
		if err != nil {
			e.streams = append(e.streams, stream{name: name, err: err})
			continue
		}
		info := handle.CachedInfo()
		e.addClockReading("the leader of "+name, sent, info.TimeStamp)
		e.streams = append(e.streams, stream{name: name, info: info})
	}
}

// streamsWithoutInfo names the streams that are missing, or could not be read.
func (e *exam) streamsWithoutInfo() []string {
	var names []string
	for _, s := range e.streams {
		if s.info == nil {
			names = append(names, s.name)
		}
	}
	return names
}

// checkSubjects looks for other streams that capture the API's subjects, or the subjects of a stream
// that a sidecar has yet to create. It returns a skipReason if a stream captures the API.
func (e *exam) checkSubjects(ctx context.Context) error {
	apiSubjects := e.config.Names.API(">", "")
	mustBeFree := []string{apiSubjects}
	for i, spec := range e.specs() {
		if e.streams[i].isMissing() {
			mustBeFree = append(mustBeFree, spec.Config.Subjects...)
		}
	}

	var apiErr error
	for _, subject := range mustBeFree {
		name, err := askJetStream(ctx, e.asker, func(ctx context.Context) (string, error) {
			return e.js.StreamNameBySubject(ctx, subject)
		})
		if errors.Is(err, natsjs.ErrStreamNotFound) {
			continue
		}
		if err != nil {
			e.findings.add(subjectsCheck, Skipped, "%v", err)
			return apiErr
		}
		e.findings.add(subjectsCheck, Fault, "stream %s captures some of %s, which this deployment needs", name, subject).
			fix("narrow that stream's subjects, or change --name, --prefix or --subjects").
			command(e.commands.nats("stream", "info", name))
		if subject == apiSubjects {
			apiErr = skipReason("the sidecars were not asked, because stream " + name + " would store the request")
		}
	}
	e.findings.pass(subjectsCheck, "no other stream captures this deployment's subjects")
	return apiErr
}

// subjectsOfLog returns the --subjects that the log was created with, or nil if they are unknown.
func (e *exam) subjectsOfLog() []string {
	log := e.logStream().info
	if log == nil {
		return nil
	}
	log, _ = jetstream.AsOpen(e.config.Names, log)
	var patterns []string
	for _, subject := range log.Config.Subjects {
		if pattern, found := strings.CutPrefix(subject, e.config.Names.Publish("")); found {
			patterns = append(patterns, pattern)
		}
	}
	return patterns
}

// checkStreams checks that each stream and bucket exists, and has safe settings.
func (e *exam) checkStreams() {
	if e.config.Subjects == nil {
		e.config.Subjects = e.subjectsOfLog()
	}
	var missing, skipped []string
	var firstSkipReason error
	for i, spec := range e.specs() {
		s := e.streams[i]
		switch {
		case s.info != nil:
			e.checkStream(&s.info.Config, spec)
		case s.isMissing():
			missing = append(missing, s.name)
		case isSkipReason(s.err):
			skipped = append(skipped, s.name)
			if firstSkipReason == nil {
				firstSkipReason = s.err
			}
		default:
			e.findings.add(streamsCheck, Fault, "stream %s cannot be read: %v", s.name, s.err).
				fix("see the server's log; in a cluster, more than half of the stream's replicas must be up")
		}
	}

	// The reason is enough by itself if one stream was skipped, or all of them.
	if len(skipped) == 1 || len(skipped) == len(e.streams) {
		e.findings.add(streamsCheck, Skipped, "%v", firstSkipReason)
	} else if len(skipped) > 0 {
		e.findings.add(streamsCheck, Skipped, "%s: %v", strings.Join(skipped, ", "), firstSkipReason)
	}

	if len(missing) == len(e.streams) {
		e.findings.pass(streamsCheck, "no streams exist yet; the first sidecar creates them")
	} else if len(missing) > 0 {
		e.findings.add(streamsCheck, Warning, "some streams are missing: %s", strings.Join(missing, ", ")).
			fix("if they were deleted, restore them from a backup; " +
				"otherwise a sidecar creates them, empty, when it starts")
	}
	e.findings.pass(streamsCheck, "all %d streams and buckets have safe settings", len(e.streams))
}

// checkStream makes the same checks of a stream as a sidecar does, and warns of settings that a
// sidecar accepts but that are less durable than they should be.
func (e *exam) checkStream(got *natsjs.StreamConfig, spec provision.Spec) {
	err := spec.Check(got)
	if log := e.logStream().info; err == nil && log != nil {
		err = jetstream.CheckReplicas(e.config.Names, got, log.Config.Replicas)
	}
	if err != nil {
		e.reportedReasons = append(e.reportedReasons, provision.Reason(err))
	}

	var unsafe *provision.UnsafeError
	switch {
	case errors.As(err, &unsafe):
		finding := e.findings.add(streamsCheck, Fault, "stream %s is unsafe: %s", got.Name, unsafe.Findings)
		if edit := unsafe.Edit(); edit != nil {
			finding.fix("edit the stream").command(e.commands.nats(edit...))
		} else {
			finding.fix("no edit undoes that, so " + e.howToRecreate(got.Name))
		}
	case err != nil:
		e.findings.addError(streamsCheck, provision.Reason(err), "")
	case got.Storage != natsjs.FileStorage:
		e.findings.add(streamsCheck, Warning, "stream %s is in memory, and is lost when its server stops", got.Name).
			fix(e.howToRecreate(got.Name))
	case got.Replicas < e.wantedReplicas():
		e.findings.add(streamsCheck, Warning, "stream %s has %s, not %d",
			got.Name, replicaCount(got.Replicas), e.wantedReplicas()).
			fix("edit the stream").
			command(e.commands.nats("stream", "edit", got.Name, fmt.Sprint("--replicas=", e.wantedReplicas())))
	}
}

// howToRecreate says how to replace a stream whose settings cannot be edited.
func (e *exam) howToRecreate(name string) string {
	// These three refer to each other, so they can only be deleted together.
	d := e.config.Names
	linked := []string{d.LogStream(), d.PagesStream(), d.IndexStream()}
	if slices.Contains(linked, name) {
		return `save the pending messages with "delayer export", stop the sidecars, delete ` +
			strings.Join(linked, ", ") + ", start the sidecars again, and import the messages"
	}
	return "save the stream's contents, stop the sidecars, delete the stream, and start the sidecars again"
}
