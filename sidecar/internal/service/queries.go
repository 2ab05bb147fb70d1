package service

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/internal/wire/source"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
	"github.com/nats-delayer/delayer/sidecar/internal/sourcing"
)

// cursorFormat is the form of "next" and "after". In a list, the numbers are a due time and a
// sequence. In a bulk change, they are a partition and a sequence.
const cursorFormat = "%d-%d"

// storedSourcesTimeout is how long a request for the settings waits for the deployment's sources.
const storedSourcesTimeout = 500 * time.Millisecond

// Queries handles the requests that only read. It asks the partitions, wherever they are, and
// combines their reports. It has no state of its own, and each request calls it on its own goroutine.
type Queries struct {
	peers         *peer.Client
	bucket        *cancel.Bucket
	leaders       *leaders
	validate      *validator
	settings      func() api.SettingsReply
	sources       *sourcing.Reporter
	maxReplyBytes func() int
	now           func() time.Time
}

// Settings returns the settings that this instance was started with.
func (q *Queries) Settings() api.SettingsReply { return q.settings() }

// Now returns the instance's best estimate of the broker's time.
func (q *Queries) Now() time.Time { return q.now() }

// CheckNotMistyped refuses a pattern that is valid but almost certainly matches nothing.
func (q *Queries) CheckNotMistyped(pattern string) error { return q.validate.checkNotMistyped(pattern) }

// getSettings answers with the deployment's sources. If those cannot be read in time, the instance's own take
// their place, because commands need the other settings.
func (q *Queries) getSettings(ctx context.Context, _ string, _ struct{}) (api.SettingsReply, error) {
	settings := q.settings()
	ctx, stop := context.WithTimeout(ctx, storedSourcesTimeout)
	defer stop()
	if sources, err := q.sources.Sources(ctx); err == nil {
		settings.Sources = source.Texts(sources)
	}
	return settings, nil
}

// CronNext returns the next runs of a cron expression.
func (q *Queries) CronNext(_ context.Context, _ string, r api.CronRequest) (api.CronReply, error) {
	return api.NextRuns(r, q.now())
}

// Get describes one message, which may be pending or in the history.
func (q *Queries) Get(ctx context.Context, target string, r api.GetRequest) (api.Message, error) {
	id := header.Trim(r.ID)
	if id == "" {
		return api.Message{}, request.Invalid(`give an ID, as in {"id":"order-42"}`)
	}
	m, err := q.Find(ctx, target, id)
	if err != nil {
		return api.Message{}, err
	}
	if m == nil {
		return api.Message{}, request.NotFound(
			"no message %s on %s: it was never scheduled there, or it ended longer ago than the history holds",
			problem.Quote(id), problem.Quote(target))
	}
	if err := q.addBlock(ctx, m); err != nil {
		return api.Message{}, err
	}
	return *m, nil
}

// Find is like Get, but returns nil if there is no such message, and does not look for blocks.
func (q *Queries) Find(ctx context.Context, target, id string) (*api.Message, error) {
	get := &peer.GetQuery{Target: target, ID: id}
	report, err := q.peers.Query(ctx, q.peers.PartitionOf(target), peer.Query{Get: get})
	if err != nil || len(report.Messages) == 0 {
		return nil, err
	}
	return &report.Messages[0], nil
}

// Content fetches a message's headers and up to bodyBytes of its body. Together they are clipped to
// half of a reply. It returns nil if the message has ended.
func (q *Queries) Content(ctx context.Context, m *api.Message, bodyBytes int) (*peer.Content, error) {
	// Ask by sequence, because another message may have taken over the ID by now.
	content := &peer.ContentQuery{
		GetQuery:  peer.GetQuery{Target: m.Subject, ID: fmt.Sprintf("#%d", m.Seq)},
		BodyBytes: bodyBytes,
	}
	report, err := q.peers.Query(ctx, q.peers.PartitionOf(m.Subject), peer.Query{Content: content})
	return report.Content, err
}

// list returns one page of the messages that have not ended.
func (q *Queries) list(ctx context.Context, target string, r api.ListRequest) (api.ListReply, error) {
	if target != "" {
		if r.Subject != "" {
			return api.ListReply{}, request.Invalid(`the request's subject already names the target; leave "subject" out`)
		}
		r.Subject = target
	}
	list, err := q.ParseList(r, "")
	if err != nil {
		return api.ListReply{}, err
	}
	return q.ListPage(ctx, list)
}

// ParseList checks a list request, and converts it to a query for ListPage. A time with no offset
// of its own is read in the given time zone.
func (q *Queries) ParseList(r api.ListRequest, zone string) (*peer.ListQuery, error) {
	selection, err := q.validate.parseSelection(r.Selection, zone)
	if err != nil {
		return nil, err
	}
	list := &peer.ListQuery{Selection: selection, Limit: cmp.Or(r.Limit, api.DefaultPage)}
	if list.Limit < 1 || list.Limit > api.MaxPage {
		return nil, request.Invalid(`limit %d: use 1 to %d, and "after" for more`, list.Limit, api.MaxPage)
	}
	if r.After != "" {
		if _, err := fmt.Sscanf(r.After, cursorFormat, &list.AfterDue, &list.AfterSeq); err != nil {
			return nil, request.Invalid(`after %s: use the "next" of the page before`, problem.Quote(r.After))
		}
	}
	return list, nil
}

// ListPage returns the page that a query selects, in due order.
func (q *Queries) ListPage(ctx context.Context, list *peer.ListQuery) (api.ListReply, error) {
	reports, err := q.listReports(ctx, list)
	if err != nil {
		return api.ListReply{}, err
	}
	page := mergePages(reports, list.Limit)
	fitPage(&page, q.maxReplyBytes())
	reply := api.ListReply{Messages: page.Messages}
	if page.More {
		last := page.Messages[len(page.Messages)-1]
		reply.Next = fmt.Sprintf(cursorFormat, last.Due.UnixNano(), last.Seq)
	}
	return reply, nil
}

// listReports asks the one partition of a literal subject, or all partitions for a wildcard.
func (q *Queries) listReports(ctx context.Context, list *peer.ListQuery) ([]peer.Report, error) {
	if !names.IsLiteral(list.Pattern) {
		return q.peers.QueryAll(ctx, peer.Query{List: list})
	}
	report, err := q.peers.Query(ctx, q.peers.PartitionOf(list.Pattern), peer.Query{List: list})
	return []peer.Report{report}, err
}

// mergePages combines the partitions' pages into one page of up to limit messages. If a partition
// has more messages than it reported, the result ends no later than that partition's page does.
// Otherwise the next page would skip some of its messages.
func mergePages(reports []peer.Report, limit int) peer.Report {
	page := peer.Report{Messages: []api.Message{}}
	for _, report := range reports {
		page.Messages = append(page.Messages, report.Messages...)
	}
	slices.SortFunc(page.Messages, byDue)
	for _, report := range reports {
		if report.More {
			last, _ := slices.BinarySearchFunc(page.Messages, report.Messages[len(report.Messages)-1], byDue)
			limit = min(limit, last+1)
			page.More = true
		}
	}
	if len(page.Messages) > limit {
		page.Messages = page.Messages[:limit]
		page.More = true
	}
	return page
}

func byDue(a, b api.Message) int { return cmp.Or(a.Due.Compare(b.Due), cmp.Compare(a.Seq, b.Seq)) }

// fitPage shortens a page until its JSON fits in maxBytes. It always keeps the first message.
func fitPage(page *peer.Report, maxBytes int) {
	size := 0
	for i := range page.Messages {
		encoded, _ := json.Marshal(&page.Messages[i]) // If this fails, so does encoding the reply.
		size += len(encoded) + len(",")
		if size > maxBytes && i > 0 {
			page.Messages = page.Messages[:i]
			page.More = true
			return
		}
	}
}
