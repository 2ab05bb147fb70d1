package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
)

// pageStream is one of two, because the server reads whole blocks of 8 MB: were the bodies beside
// the index pages, a start would have it read them all.
type pageStream struct {
	natsjs.Stream
	name, token, description string
	subjects                 []string
}

func (l Layout) pageStreams() (bodies, index pageStream) {
	n := l.Names
	return pageStream{name: n.PagesStream(), token: "body", description: "delayer's pending messages", subjects: []string{n.Inner("*.body.>")}},
		pageStream{name: n.IndexStream(), token: "index", description: "delayer's checkpoints", subjects: []string{n.Inner("*.index.>"), n.Inner("*", manifestToken)}}
}

func (s *pageStream) spec(replicas int) provision.Spec {
	return provision.Spec{Check: s.check, Config: natsjs.StreamConfig{
		Name: s.name, Description: s.description, Subjects: s.subjects, Discard: natsjs.DiscardNew, AllowDirect: true,
		Replicas: replicas, Metadata: provision.FormatMetadata(),
	}}
}

func (l *Log) openPageStreams(ctx context.Context, replicas int) (err error) {
	l.bodies, l.index = l.layout.pageStreams()
	for _, s := range []*pageStream{&l.bodies, &l.index} {
		if s.Stream, err = s.spec(replicas).Open(ctx, l.js); err != nil {
			return err
		}
	}
	return nil
}

func (s *pageStream) check(got *natsjs.StreamConfig) error {
	if err := provision.CheckFormat(got); err != nil {
		return err
	}
	var findings provision.Findings
	requireSafe(&findings, got)
	provision.Require(&findings, "subjects", sortedList(got.Subjects), sortedList(s.subjects), "--subjects="+sortedList(s.subjects))
	provision.Require(&findings, "storage", got.Storage, natsjs.FileStorage)
	provision.Require(&findings, "max_msg_size", max(got.MaxMsgSize, -1), -1, "--max-msg-size=-1")
	return findings.Err(s.name)
}

// CheckReplicas fails for a stream of pages with fewer than the log has: a cut would leave its messages less safe.
func (l Layout) CheckReplicas(got *natsjs.StreamConfig, ofLog int) error {
	if got.Replicas >= ofLog || got.Name != l.Names.PagesStream() && got.Name != l.Names.IndexStream() {
		return nil
	}
	return &provision.UnsafeError{Stream: got.Name, Findings: provision.Findings{{
		Text: fmt.Sprintf("it has %d replicas, and the log %d", got.Replicas, ofLog), Edit: []string{fmt.Sprint("--replicas=", ofLog)},
	}}}
}

// CheckPages fails if one of the two streams of pages is less safe than the log.
func (l *Log) CheckPages(got *natsjs.StreamConfig) error {
	s := &l.bodies
	if got.Name == l.index.name {
		s = &l.index
	}
	if unsafe := cmp.Or(s.check(got), l.layout.CheckReplicas(got, l.stream.CachedInfo().Config.Replicas)); unsafe != nil {
		// Not wrapped, since the sidecar can go on.
		return errors.New(provision.Reason(unsafe) + "; until then the log is not cut")
	}
	return nil
}

// LessDurable names those of the deployment's streams that have fewer replicas than were asked for, or are in memory.
func (l *Log) LessDurable(ctx context.Context) (streams []string) {
	n := l.layout.Names
	for _, name := range []string{n.LogStream(), n.PagesStream(), n.IndexStream(), n.DeadStream(), "KV_" + n.CancelBucket(), "KV_" + n.ControlBucket()} {
		if s, err := l.js.Stream(ctx, name); err == nil {
			if config := s.CachedInfo().Config; config.Replicas < l.layout.Replicas || config.Storage != natsjs.FileStorage {
				streams = append(streams, name)
			}
		}
	}
	return streams
}
