package service

import (
	"context"
	"fmt"
	"iter"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/api"
	"github.com/nats-delayer/delayer/internal/header"
	"github.com/nats-delayer/delayer/internal/tracker"
)

// maxExcerpt is the most of a body, and of the headers, that the dashboard shows.
const maxExcerpt = 32 << 10

// excerpt is the beginning of a message's content.
type excerpt struct {
	api.Content
	Size    int  `json:"size"`
	Clipped bool `json:"clipped,omitempty"`
	Lost    bool `json:"lost,omitempty"`
}

func (s *Service) excerptOf(headers iter.Seq2[string, string], body []byte) *excerpt {
	// It may have to pass between instances, and JSON can take six bytes for one.
	limit := min(maxExcerpt, s.replyBudget()/16)
	e, kept, room := &excerpt{Size: len(body)}, map[string][]string{}, limit
	for name, value := range headers {
		if room -= len(name) + len(value) + 1; room < 0 {
			break
		}
		kept[name] = append(kept[name], value)
	}
	if e.Clipped = room < 0 || len(body) > limit; len(body) > limit {
		end := limit
		for end > limit-utf8.UTFMax && !utf8.RuneStart(body[end]) {
			end--
		}
		body = body[:end]
	}
	e.Content = api.ContentOf(kept, body)
	return e
}

// peek returns nil for a message that has ended.
func (s *Service) peek(ctx context.Context, partition Partition, q *getQuery) (*excerpt, error) {
	switch _, body, err := partition.Fetch(ctx, q.Target, q.ID); {
	case body == nil:
		return nil, err
	case body.Lost:
		return &excerpt{Lost: true}, nil
	default:
		return s.excerptOf(header.Unpack(body.Header), body.Data), nil
	}
}

type messageRequest struct {
	api.GetRequest
	WithContent bool `json:"with_content"`
}

type shownMessage struct {
	api.Message
	Content *excerpt `json:"content,omitempty"`
}

func isLive(m api.Message) bool {
	return m.State == tracker.Pending.String() || m.State == tracker.Releasing.String()
}

func (s *Service) message(ctx context.Context, target string, r messageRequest) (shown shownMessage, err error) {
	if shown.Message, err = s.get(ctx, target, r.GetRequest); err != nil || !r.WithContent || !isLive(shown.Message) {
		return shown, err
	}
	found, err := s.ask(ctx, s.partitionOf(target), query{Peek: &getQuery{Target: target, ID: fmt.Sprintf("#%d", shown.Seq)}})
	shown.Content = found.Peeked
	return shown, err
}
