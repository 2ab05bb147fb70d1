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

	"github.com/nats-delayer/delayer/internal/api"
	"github.com/nats-delayer/delayer/internal/follow"
	"github.com/nats-delayer/delayer/internal/names"
	"github.com/nats-delayer/delayer/internal/problem"
	"github.com/nats-delayer/delayer/internal/provision"
	"github.com/nats-delayer/delayer/internal/source"
)

const (
	sourcesKey = "delayer.sources"
	// sourceHeaderBytes is about what the server adds to a message that it sources, besides subjects.
	sourceHeaderBytes = 96
)

func (l *Log) info(ctx context.Context) (*natsjs.StreamInfo, []source.Source, error) {
	// A handle of its own, because one is not safe for two callers of Info.
	stream, err := l.js.Stream(ctx, l.Name())
	if err != nil {
		return nil, nil, err
	}
	var sources []source.Source
	_ = json.Unmarshal([]byte(stream.CachedInfo().Config.Metadata[sourcesKey]), &sources) // none, if it is not there
	return stream.CachedInfo(), sources, nil
}

// Sources are the streams that feed the log.
func (l *Log) Sources(ctx context.Context) ([]source.Source, error) {
	_, sources, err := l.info(ctx)
	return sources, err
}

func (l *Log) transformOf(s source.Source) []natsjs.SubjectTransformConfig {
	return []natsjs.SubjectTransformConfig{{Source: s.Filter, Destination: l.layout.Names.Publish(s.Destination())}}
}

func (l *Log) configured(config *natsjs.StreamConfig, s source.Source) *natsjs.StreamSource {
	for _, c := range config.Sources {
		if c.Name == s.Stream && slices.Equal(c.SubjectTransforms, l.transformOf(s)) {
			return c
		}
	}
	return nil
}

// SetSources makes these the log's sources. One that it has already keeps its place. If anything
// changes, announce is called first, so that what it stores comes before a new source's messages.
func (l *Log) SetSources(ctx context.Context, sources []source.Source, announce func(before []source.Source) error) error {
	info, before, err := l.info(ctx)
	if err != nil {
		return err
	}
	var configs []*natsjs.StreamSource
	for _, s := range sources {
		c := l.configured(&info.Config, s)
		if c == nil {
			if c, err = l.newSource(ctx, s); err != nil {
				return err
			}
		}
		configs = append(configs, c)
	}
	config := info.Config
	if slices.Equal(sources, before) && slices.Equal(configs, config.Sources) {
		return nil
	}
	if err := announce(before); err != nil {
		return err
	}
	stored, _ := json.Marshal(sources) // strings and numbers always encode
	if config.Sources = configs; config.Metadata == nil {
		config.Metadata = map[string]string{}
	}
	config.Metadata[sourcesKey] = string(stored)
	_, err = l.js.UpdateStream(ctx, config)
	if refusal := (*natsjs.APIError)(nil); errors.As(err, &refusal) && refusal.Code != http.StatusServiceUnavailable {
		return provision.Unusable("stream %s refused its sources: %s; check --source", l.Name(), refusal.Description)
	}
	return err
}

func (l *Log) newSource(ctx context.Context, s source.Source) (*natsjs.StreamSource, error) {
	refuse := func(format string, args ...any) (*natsjs.StreamSource, error) {
		return nil, provision.Unusable("source %s: %s", problem.Quote(s.String()), fmt.Sprintf(format, args...))
	}
	if version := l.js.Conn().ConnectedServerVersion(); isBefore(version, 15) {
		return refuse("nats-server %s would import it all again each time that the log is cut; upgrade it to 2.15 or later", version)
	}
	stream, err := l.js.Stream(ctx, s.Stream)
	if errors.Is(err, natsjs.ErrStreamNotFound) {
		return refuse("there is no stream %s; create it first, or check its name and its letter case", s.Stream)
	}
	if err == nil {
		err = follow.RequireLeader(stream.CachedInfo())
	}
	if err != nil {
		return nil, err
	}
	got := &stream.CachedInfo().Config
	switch {
	case got.Retention != natsjs.LimitsPolicy:
		return refuse("reading a stream with %s retention would take messages out of it; use one with limits retention", got.Retention)
	case int(got.MaxMsgSize) > l.maxMessageBytes:
		return refuse("the stream's max_msg_size is %d, and the log's %d; lower the stream's, or leave it unlimited", got.MaxMsgSize, l.maxMessageBytes)
	case !provision.CanHold(got, s.Filter):
		return refuse("the filter matches nothing that the stream captures, which is %v; correct it", got.Subjects)
	case got.SubjectTransform != nil && slices.ContainsFunc(got.Subjects, func(captured string) bool { return names.Overlap(captured, s.Targets()) }):
		if err := s.CheckTransform(got.SubjectTransform.Source, got.SubjectTransform.Destination); err != nil {
			return refuse("%v", err)
		}
	}
	// Always a sequence: with none, a log that has been cut would start the source at its own last time.
	c := &natsjs.StreamSource{Name: s.Stream, SubjectTransforms: l.transformOf(s), OptStartSeq: 1}
	if !s.FromFirst {
		c.OptStartSeq = stream.CachedInfo().State.LastSeq + 1
	}
	return c, nil
}

// SourceStates says how far behind each source is, and what stops it.
func (l *Log) SourceStates(ctx context.Context) ([]api.Source, error) {
	info, sources, err := l.info(ctx)
	states := []api.Source{}
	for _, s := range sources {
		state := api.Source{Stream: s.Stream, Filter: s.Filter, Target: s.Target}
		c, at := l.configured(&info.Config, s), slices.IndexFunc(info.Sources, func(i *natsjs.StreamSourceInfo) bool {
			return i.Name == s.Stream && slices.Equal(i.SubjectTransforms, l.transformOf(s))
		})
		if c == nil || at < 0 {
			state.Error = "it was edited out of stream " + l.Name() + "; start a sidecar with its --source"
		} else {
			state.Lag, state.Error = l.examine(ctx, s, c.OptStartSeq, info.Sources[at])
		}
		states = append(states, state)
	}
	return states, err
}

// examine looks for the next message itself, because the server's count stands still when a source does.
func (l *Log) examine(ctx context.Context, s source.Source, start uint64, info *natsjs.StreamSourceInfo) (lag uint64, trouble string) {
	stream, err := l.js.Stream(ctx, s.Stream)
	if err != nil {
		return info.Lag, fmt.Sprintf("stream %s cannot be read: %v", s.Stream, err)
	}
	if stream.CachedInfo().State.LastSeq+1 < start {
		return 0, fmt.Sprintf("stream %s was made anew, and is not read before sequence %d; remove the source, and add it again with start=first", s.Stream, start)
	}
	next, err := follow.Get(ctx, l.js, s.Stream, follow.Which{Seq: max(info.Seq+1, start), NextOn: s.Filter})
	switch {
	case err != nil:
		return info.Lag, err.Error()
	case next.Seq == 0:
		return 0, ""
	case len(next.Data)+len(next.Headers)+sourceHeaderBytes+3*len(s.String()) > l.maxMessageBytes && time.Since(next.Time) > time.Second:
		trouble = fmt.Sprintf("message %d of stream %s is too large for the log, and those behind it wait; remove it with \"nats stream rmm\"", next.Seq, s.Stream)
	case info.Error != nil:
		trouble = info.Error.Description
	}
	return info.Lag + 1, trouble
}
