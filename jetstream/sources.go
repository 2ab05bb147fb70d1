package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/internal/wire/source"
)

const sourcesKey = "delayer.sources"

func (l *Log) info(ctx context.Context) (*natsjs.StreamInfo, []source.Source, error) {
	info, err := l.stream.Info(ctx)
	if err != nil {
		return nil, nil, err
	}
	var sources []source.Source
	_ = json.Unmarshal([]byte(info.Config.Metadata[sourcesKey]), &sources) // none, if it is not there
	return info, sources, nil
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
	info, err := follow.Info(ctx, l.js, s.Stream)
	if errors.Is(err, natsjs.ErrStreamNotFound) {
		return refuse("there is no stream %s; create it first, or check its name and its letter case", s.Stream)
	}
	if err != nil {
		return nil, err
	}
	got := &info.Config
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
		c.OptStartSeq = info.State.LastSeq + 1
	}
	return c, nil
}
