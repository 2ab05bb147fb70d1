package jetstream

import (
	"context"
	"fmt"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/source"
)

// sourceHeaderBytes is about what the server adds to a message that it sources, besides subjects.
const sourceHeaderBytes = 96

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
