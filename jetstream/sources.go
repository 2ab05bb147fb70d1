package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/internal/wire/source"
)

const (
	// sourcesKey is the key in the log's metadata that holds the list of sources, as JSON.
	sourcesKey = "delayer.sources"

	// sourceHeaderBytes is roughly the size of the header that the server adds to a message which it
	// copies from a source, not counting the subjects in that header.
	sourceHeaderBytes = 96
)

// Sources manages the users' streams whose messages the server copies into the log.
//
// Each source is stored twice in the config of the log's stream: as a JetStream source, which does
// the copying, and in the metadata, which also has the settings that only delayer understands.
//
// OpenStreams returns it. A sidecar calls List and Set when it starts, and States to report its
// status. Sources is safe for concurrent use.
//
// It is for the sidecar, and is not part of the public API.
type Sources struct {
	js        natsjs.JetStream
	names     names.Deployment
	logStream natsjs.Stream
	// maxMessageBytes is the size of the largest message that the log accepts.
	maxMessageBytes int
}

// List returns the log's sources.
func (s *Sources) List(ctx context.Context) ([]source.Source, error) {
	_, sources, err := s.fetch(ctx)
	return sources, err
}

// fetch returns the log's current info, and the sources that its metadata lists.
func (s *Sources) fetch(ctx context.Context) (*natsjs.StreamInfo, []source.Source, error) {
	info, err := s.logStream.Info(ctx)
	if err != nil {
		return nil, nil, err
	}
	var sources []source.Source
	_ = json.Unmarshal([]byte(info.Config.Metadata[sourcesKey]), &sources) // A missing key means no sources.
	return info, sources, nil
}

// Set replaces the log's sources. A source that the log has already keeps its position in its
// stream.
//
// If anything changes, Set first calls announce with the previous sources. Whatever announce writes
// to the log therefore comes before the first message from a new source.
func (s *Sources) Set(ctx context.Context, sources []source.Source, announce func(previous []source.Source) error) error {
	info, previous, err := s.fetch(ctx)
	if err != nil {
		return err
	}
	config := info.Config

	var streamSources []*natsjs.StreamSource
	for _, src := range sources {
		streamSource := s.findConfig(&config, src)
		if streamSource == nil {
			streamSource, err = s.newConfig(ctx, src)
			if err != nil {
				return err
			}
		}
		streamSources = append(streamSources, streamSource)
	}
	if slices.Equal(sources, previous) && slices.Equal(streamSources, config.Sources) {
		return nil
	}
	if err := announce(previous); err != nil {
		return err
	}

	config.Sources = streamSources
	if config.Metadata == nil {
		config.Metadata = map[string]string{}
	}
	encoded, _ := json.Marshal(sources) // Strings and numbers always encode.
	config.Metadata[sourcesKey] = string(encoded)

	_, err = s.js.UpdateStream(ctx, config)
	var refusal *natsjs.APIError
	if errors.As(err, &refusal) && refusal.Code != http.StatusServiceUnavailable {
		return provision.Unusable("stream %s refused its sources: %s; check --source",
			s.names.LogStream(), refusal.Description)
	}
	return err
}

// transforms returns the subject transform that makes a source's messages look as if they had been
// published to delayer.
func (s *Sources) transforms(src source.Source) []natsjs.SubjectTransformConfig {
	return []natsjs.SubjectTransformConfig{{Source: src.Filter, Destination: s.names.Publish(src.Destination())}}
}

// findConfig returns the JetStream source in the log's config that belongs to src, or nil.
func (s *Sources) findConfig(log *natsjs.StreamConfig, src source.Source) *natsjs.StreamSource {
	for _, config := range log.Sources {
		if config.Name == src.Stream && slices.Equal(config.SubjectTransforms, s.transforms(src)) {
			return config
		}
	}
	return nil
}

// findProgress returns the server's report on the JetStream source that belongs to src, or nil.
func (s *Sources) findProgress(log *natsjs.StreamInfo, src source.Source) *natsjs.StreamSourceInfo {
	for _, progress := range log.Sources {
		if progress.Name == src.Stream && slices.Equal(progress.SubjectTransforms, s.transforms(src)) {
			return progress
		}
	}
	return nil
}

// newConfig checks that a new source can work, and returns the JetStream source for it.
func (s *Sources) newConfig(ctx context.Context, src source.Source) (*natsjs.StreamSource, error) {
	if version := s.js.Conn().ConnectedServerVersion(); isOlderThan(version, 2, 15) {
		return nil, unusableSource(src, "nats-server %s would copy all its messages again each time that the log is "+
			"truncated; upgrade it to 2.15 or later", version)
	}
	origin, err := follow.Info(ctx, s.js, src.Stream)
	if errors.Is(err, natsjs.ErrStreamNotFound) {
		return nil, unusableSource(src, "there is no stream %s; create it first, or check its name and its letter case",
			src.Stream)
	}
	if err != nil {
		return nil, err
	}
	if err := s.checkOrigin(src, &origin.Config); err != nil {
		return nil, err
	}

	// A start sequence is always given. Without it, a log that has been truncated would start to
	// copy from the time of its own last message.
	startSeq := origin.State.LastSeq + 1
	if src.FromFirst {
		startSeq = 1
	}
	return &natsjs.StreamSource{Name: src.Stream, SubjectTransforms: s.transforms(src), OptStartSeq: startSeq}, nil
}

// checkOrigin checks the settings of the stream that a source copies from.
func (s *Sources) checkOrigin(src source.Source, origin *natsjs.StreamConfig) error {
	if origin.Retention != natsjs.LimitsPolicy {
		return unusableSource(src, "reading a stream with %s retention would take messages out of it; "+
			"use one with limits retention", origin.Retention)
	}
	if int(origin.MaxMsgSize) > s.maxMessageBytes {
		return unusableSource(src, "the stream's max_msg_size is %d, and the log's %d; "+
			"lower the stream's, or leave it unlimited", origin.MaxMsgSize, s.maxMessageBytes)
	}
	if !provision.CanHold(origin, src.Filter) {
		return unusableSource(src, "the filter matches nothing that the stream captures, which is %v; correct it",
			origin.Subjects)
	}

	// If the origin also stores the deliveries, its transform must not lead them back into the
	// filter.
	capturesTargets := slices.ContainsFunc(origin.Subjects, func(captured string) bool {
		return names.Overlap(captured, src.Targets())
	})
	if transform := origin.SubjectTransform; transform != nil && capturesTargets {
		if err := src.CheckTransform(transform.Source, transform.Destination); err != nil {
			return unusableSource(src, "%v", err)
		}
	}
	return nil
}

func unusableSource(src source.Source, format string, args ...any) error {
	return provision.Unusable("source %s: %s", problem.Quote(src.String()), fmt.Sprintf(format, args...))
}

// States returns how far behind each source is, and what stops it, if anything does. The result is
// never nil, so that it is encoded as a JSON list.
func (s *Sources) States(ctx context.Context) ([]api.Source, error) {
	states := []api.Source{}
	info, sources, err := s.fetch(ctx)
	if err != nil {
		return states, err
	}
	for _, src := range sources {
		state := api.Source{Stream: src.Stream, Filter: src.Filter, Target: src.Target}
		config := s.findConfig(&info.Config, src)
		progress := s.findProgress(info, src)
		if config == nil || progress == nil {
			state.Error = "it was edited out of stream " + s.names.LogStream() + "; start a sidecar with its --source"
		} else {
			state.Lag, state.Error = s.measureLag(ctx, src, config.OptStartSeq, progress)
		}
		states = append(states, state)
	}
	return states, nil
}

// measureLag returns how many messages a source has not yet copied, and why it is stuck, or "". It
// looks in the origin stream for the next message, because the lag that the server reports stops
// growing when a source is stuck.
func (s *Sources) measureLag(
	ctx context.Context, src source.Source, startSeq uint64, progress *natsjs.StreamSourceInfo,
) (lag uint64, stuck string) {
	origin, err := s.js.Stream(ctx, src.Stream)
	if err != nil {
		return progress.Lag, fmt.Sprintf("stream %s cannot be read: %v", src.Stream, err)
	}
	if origin.CachedInfo().State.LastSeq+1 < startSeq {
		return 0, fmt.Sprintf("stream %s was deleted and created again, and is not read before sequence %d; "+
			"remove the source, and add it again with start=first", src.Stream, startSeq)
	}

	next, err := follow.Get(ctx, s.js, src.Stream, follow.Query{Seq: max(progress.Seq+1, startSeq), NextOn: src.Filter})
	if err != nil {
		return progress.Lag, err.Error()
	}
	if next.Seq == 0 {
		return 0, ""
	}

	// The size is only an estimate, so it counts only once the server has had time to copy the
	// message.
	copiedSize := len(next.Data) + len(next.Headers) + sourceHeaderBytes + 3*len(src.String())
	tooLarge := copiedSize > s.maxMessageBytes && time.Since(next.Time) > time.Second
	switch {
	case tooLarge:
		stuck = fmt.Sprintf("message %d of stream %s is too large for the log, and those behind it wait; "+
			`remove it with "nats stream rmm"`, next.Seq, src.Stream)
	case progress.Error != nil:
		stuck = progress.Error.Description
	}
	return progress.Lag + 1, stuck
}
