package dashboard

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/service"
)

// maxExcerpt is how many bytes of a body the page shows. The headers have the same limit.
const maxExcerpt = 32 << 10

// messages answers the page's requests about scheduled messages.
type messages struct {
	queries *service.Queries
}

type searchRequest struct {
	api.ListRequest
	// ID is an ID, or the beginning of one.
	ID        string `json:"id"`
	Recurring bool   `json:"recurring"`
	TimeZone  string `json:"time_zone"`
}

type searchReply struct {
	api.ListReply
	// Selection is the request's selection with absolute times. The page sends it back in a bulk
	// change, so that the change applies to the time range that was shown.
	Selection api.Selection `json:"selection"`
	Now       time.Time     `json:"now"`
}

// search lists messages as the API does, and can also select them by the beginning of their ID.
// Given only a subject and a whole ID, it also finds a message that has ended.
func (m *messages) search(ctx context.Context, _ string, r searchRequest) (searchReply, error) {
	list, err := m.queries.ParseList(r.ListRequest, r.TimeZone)
	if err != nil {
		return searchReply{}, err
	}
	list.IDPrefix = header.Trim(r.ID)
	list.Recurring = r.Recurring
	reply := searchReply{Selection: absoluteSelection(list.Selection), Now: m.queries.Now()}
	reply.ListReply, err = m.queries.ListPage(ctx, list)
	if err != nil {
		return searchReply{}, err
	}

	selectsOneSubject := names.IsLiteral(list.Pattern) && list.Selection == peer.Selection{Pattern: list.Pattern}
	isFirstPage := r.After == ""
	if list.IDPrefix != "" && selectsOneSubject && isFirstPage {
		found, err := m.queries.Find(ctx, list.Pattern, list.IDPrefix)
		if err != nil {
			return searchReply{}, err
		}
		if found != nil && hasEnded(found) {
			reply.Messages = slices.Insert(reply.Messages, 0, *found)
		}
	}
	if len(reply.Messages) == 0 {
		return reply, m.queries.CheckNotMistyped(r.Subject)
	}
	return reply, nil
}

// absoluteSelection converts a selection back to the API's form, with times that mean the same
// whenever they are read.
func absoluteSelection(s peer.Selection) api.Selection {
	return api.Selection{
		Subject:   s.Pattern,
		Tag:       s.Tag,
		DueFrom:   formatBound(s.DueFrom),
		DueBefore: formatBound(s.DueBefore),
	}
}

func formatBound(nanos int64) string {
	if nanos == 0 {
		return ""
	}
	return time.Unix(0, nanos).UTC().Format(time.RFC3339Nano)
}

func hasEnded(m *api.Message) bool {
	return m.State != model.Pending.String() && m.State != model.Releasing.String()
}

type messageRequest struct {
	api.GetRequest
	WithContent bool `json:"with_content"`
}

type messageReply struct {
	api.Message
	Content *excerpt `json:"content,omitempty"`
}

// get describes one message. It adds the content if that is asked for and the message has not ended.
func (m *messages) get(ctx context.Context, target string, r messageRequest) (messageReply, error) {
	message, err := m.queries.Get(ctx, target, r.GetRequest)
	if err != nil {
		return messageReply{}, err
	}
	reply := messageReply{Message: message}
	if !r.WithContent || hasEnded(&message) {
		return reply, nil
	}
	content, err := m.queries.Content(ctx, &message, maxExcerpt)
	if err != nil || content == nil {
		return reply, err
	}
	reply.Content = newExcerpt(header.Unpack(string(content.Header)), content.Body)
	// The partition may have clipped the content already, and only it knows the whole size.
	reply.Content.Size = content.Size
	reply.Content.Clipped = reply.Content.Clipped || content.Clipped
	reply.Content.Lost = content.Lost
	return reply, nil
}

// excerpt is the beginning of a message's headers and body.
type excerpt struct {
	api.Content
	// Size is the length of the whole body.
	Size    int  `json:"size"`
	Clipped bool `json:"clipped,omitempty"`
	Lost    bool `json:"lost,omitempty"`
}

func newExcerpt(headers iter.Seq2[string, string], body []byte) *excerpt {
	kept := map[string][]string{}
	headerBytes := 0
	for name, value := range headers {
		headerBytes += len(name) + len(value) + 1
		if headerBytes > maxExcerpt {
			break
		}
		kept[name] = append(kept[name], value)
	}
	return &excerpt{
		Content: api.ContentOf(kept, service.ClipBody(body, maxExcerpt)),
		Size:    len(body),
		Clipped: headerBytes > maxExcerpt || len(body) > maxExcerpt,
	}
}

type dueRequest struct {
	Typed    string `json:"typed"`
	TimeZone string `json:"time_zone"`
}

// due reads a time or a delay that a user typed, so that the page needs no grammar of its own.
func (m *messages) due(_ context.Context, _ string, r dueRequest) (api.When, error) {
	due, refusal := header.ParseMoment("New due time", r.Typed, r.TimeZone, m.queries.Now())
	if refusal != nil {
		return api.When{}, refusal
	}
	return api.When{At: due.UTC().Format(time.RFC3339Nano)}, nil
}
