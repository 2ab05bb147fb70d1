package service

import (
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

type contentQuery struct {
	getQuery
	BodyBytes int `json:"body_bytes"`
}

// content is a message's packed headers and its body, or their beginning. As strings, JSON could take six bytes for one.
type content struct {
	Header []byte `json:"header"`
	Body   []byte `json:"body"`
	// Size is that of the whole body.
	Size    int  `json:"size"`
	Clipped bool `json:"clipped,omitempty"`
	Lost    bool `json:"lost,omitempty"`
}

// contentOf fetches up to so much of a body, and up to half a reply in all. It is nil for a message that has ended.
func (s *Service) contentOf(ctx context.Context, m *api.Message, bodyBytes int) (*content, error) {
	r, err := s.ask(ctx, s.partitionOf(m.Subject), query{Content: &contentQuery{getQuery{Target: m.Subject, ID: fmt.Sprintf("#%d", m.Seq)}, bodyBytes}})
	return r.Content, err
}

func (q *contentQuery) fetch(ctx context.Context, partition Partition, room int) (*content, error) {
	_, body, err := partition.Fetch(ctx, q.Target, q.ID)
	if body == nil {
		return nil, err
	}
	if body.Lost {
		return &content{Lost: true}, nil
	}
	packed := body.Header
	if len(packed) > room {
		packed = packed[:strings.LastIndexByte(packed[:room], '\n')+1]
	}
	data := beginning(body.Data, min(max(q.BodyBytes, 0), room-len(packed)))
	return &content{Header: []byte(packed), Body: data, Size: len(body.Data), Clipped: len(packed) < len(body.Header) || len(data) < len(body.Data)}, nil
}

// beginning cuts no character in two, so text stays text.
func beginning(body []byte, limit int) []byte {
	if len(body) <= limit {
		return body
	}
	end := limit
	for end > max(limit-utf8.UTFMax, 0) && !utf8.RuneStart(body[end]) {
		end--
	}
	return body[:end]
}
