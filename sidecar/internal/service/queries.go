package service

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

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

// messagesPerRound is how many messages a list asks all partitions for at one time.
const messagesPerRound = 4 * api.MaxPage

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
		return gatherPages(q.peers.PartitionCount, list.Limit, func(partition, limit int) (peer.Report, error) {
			part := *list
			part.Limit = limit
			return q.peers.Query(ctx, partition, peer.Query{List: &part})
		})
	}
	report, err := q.peers.Query(ctx, q.peers.PartitionOf(list.Pattern), peer.Query{List: list})
	return []peer.Report{report}, err
}

// gatherPages returns a page from each partition, such that together they have the first limit messages.
//
// A full page from each would take as many times the memory as there are partitions. So the partitions
// share messagesPerRound, and those whose share was too small are asked again. At most a quarter of them
// can have that many of the first messages, so the shares soon grow to the limit.
func gatherPages(partitions, limit int, ask func(partition, limit int) (peer.Report, error)) ([]peer.Report, error) {
	reports := make([]peer.Report, partitions)
	toAsk := make([]int, partitions)
	for partition := range toAsk {
		toAsk[partition] = partition
	}
	for {
		share := min(messagesPerRound/len(toAsk), limit)
		var group errgroup.Group
		for _, partition := range toAsk {
			group.Go(func() (err error) {
				reports[partition], err = ask(partition, share)
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		if share == limit {
			return reports, nil
		}
		early := endingEarly(reports, limit)
		// If they are no fewer, max_payload has cut their pages short, and would do so again.
		if len(early) == 0 || len(early) >= len(toAsk) {
			return reports, nil
		}
		toAsk = early
	}
}

// endingEarly returns the partitions that have more messages, which may be among the first limit.
func endingEarly(reports []peer.Report, limit int) []int {
	var partitions []int
	for partition, report := range reports {
		if report.More && countThrough(reports, report.Messages[len(report.Messages)-1]) < limit {
			partitions = append(partitions, partition)
		}
	}
	return partitions
}

// countThrough counts the reports' messages up to and including one of them, in due order.
func countThrough(reports []peer.Report, last api.Message) int {
	count := 1
	for _, report := range reports {
		before, _ := slices.BinarySearchFunc(report.Messages, last, byDue)
		count += before
	}
	return count
}

// mergePages combines the partitions' pages into one page of up to limit messages. If a partition
// has more messages than it reported, the result ends no later than that partition's page does.
// Otherwise the next page would skip some of its messages.
func mergePages(reports []peer.Report, limit int) peer.Report {
	var page peer.Report
	// Pointers are much cheaper to sort than messages.
	var all []*api.Message
	for _, report := range reports {
		for i := range report.Messages {
			all = append(all, &report.Messages[i])
		}
		if report.More {
			limit = min(limit, countThrough(reports, *all[len(all)-1]))
			page.More = true
		}
	}
	slices.SortFunc(all, func(a, b *api.Message) int { return byDue(*a, *b) })
	page.More = page.More || len(all) > limit
	page.Messages = make([]api.Message, min(len(all), limit))
	for i := range page.Messages {
		page.Messages[i] = *all[i]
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
