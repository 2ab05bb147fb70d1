package jetstream

import (
	"context"
	"fmt"
	"strconv"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/provision"
)

// pageStream is one of two, because the server reads whole blocks of 8 MB: were the bodies beside
// the index pages, a start would have it read them all.
type pageStream struct {
	natsjs.Stream
	name, token string
	subjects    []string
}

func (l *Log) openPageStreams(ctx context.Context, replicas int) (err error) {
	names := l.layout.Names
	l.bodies = pageStream{name: names.PagesStream(), token: "body", subjects: []string{names.Inner("*.body.>")}}
	l.index = pageStream{name: names.IndexStream(), token: "index", subjects: []string{names.Inner("*.index.>"), names.Inner("*", manifestToken)}}
	for s, description := range map[*pageStream]string{&l.bodies: "delayer's pending messages", &l.index: "delayer's checkpoints"} {
		if s.Stream, err = provision.Stream(ctx, l.js, natsjs.StreamConfig{
			Name: s.name, Description: description, Subjects: s.subjects, Discard: natsjs.DiscardNew, AllowDirect: true,
			Replicas: replicas, Metadata: map[string]string{formatKey: strconv.Itoa(streamFormat)},
		}); err != nil {
			return err
		}
		if err := s.check(&s.CachedInfo().Config); err != nil {
			return err
		}
	}
	return nil
}

func (s *pageStream) check(got *natsjs.StreamConfig) error {
	if err := checkFormat(got); err != nil {
		return err
	}
	var findings provision.Findings
	requireSafe(&findings, got)
	provision.Require(&findings, "subjects", sortedList(got.Subjects), sortedList(s.subjects))
	provision.Require(&findings, "storage", got.Storage, natsjs.FileStorage)
	provision.Require(&findings, "max_msg_size", max(got.MaxMsgSize, -1), -1)
	return findings.Err(s.name)
}

// CheckPages says how the streams of pages are less safe than the log, if they are.
func (l *Log) CheckPages(ctx context.Context) (finding string, _ error) {
	const consequence = "; until then the log is not cut"
	replicas := l.stream.CachedInfo().Config.Replicas
	for _, s := range []*pageStream{&l.bodies, &l.index} {
		info, err := s.Info(ctx)
		if err != nil {
			return "", fmt.Errorf("stream %s: %w", s.name, err)
		}
		if unsafe := s.check(&info.Config); unsafe != nil {
			return unsafe.Error() + consequence, nil //nolint:nilerr // it is the finding
		}
		if info.Config.Replicas < replicas {
			return fmt.Sprintf("stream %s has %d replicas, and the log %d; put it right with \"nats stream edit %[1]s --replicas %[3]d\"%s",
				s.name, info.Config.Replicas, replicas, consequence), nil
		}
	}
	return "", nil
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
