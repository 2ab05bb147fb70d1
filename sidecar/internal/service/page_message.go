package service

import (
	"context"
	"iter"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/tracker"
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

func excerptOf(headers iter.Seq2[string, string], body []byte) *excerpt {
	kept, room := map[string][]string{}, maxExcerpt
	for name, value := range headers {
		if room -= len(name) + len(value) + 1; room < 0 {
			break
		}
		kept[name] = append(kept[name], value)
	}
	return &excerpt{Content: api.ContentOf(kept, beginning(body, maxExcerpt)), Size: len(body), Clipped: room < 0 || len(body) > maxExcerpt}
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
	c, err := s.contentOf(ctx, &shown.Message, maxExcerpt)
	if c != nil {
		e := excerptOf(header.Unpack(string(c.Header)), c.Body)
		e.Size, e.Clipped, e.Lost = c.Size, e.Clipped || c.Clipped, c.Lost
		shown.Content = e
	}
	return shown, err
}
