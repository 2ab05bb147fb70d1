package tracker

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/queue"
)

// If subjects were served only in the order in which they came due, a burst on half a million subjects would
// go ahead of everyone. So a part of each round is for the subjects that came due most recently. The rest
// still goes to the oldest, so no subject starves.

const (
	// One part in recentShare of a round is for the most recent subjects.
	recentShare = 4
	// fewSubjects can share a round equally, and each still gets enough for light traffic.
	fewSubjects = 16
	// lightMessages is the most messages in a batch of light traffic.
	lightMessages = 32
	// maxCandidates bounds the search for the most recent subjects.
	maxCandidates = 1024
	// Where staleCrowd subjects with one first token are ready, those that have been ready for staleAfter are a
	// crowd even if their due times differ. An outage or a pause leaves such a crowd.
	staleCrowd = 32
	staleAfter = int64(time.Second)
)

// isLight reports whether the batch of a queue that is not one of a crowd is light traffic.
func isLight(q *queue.Queue, batch *model.SubjectBatch) bool {
	return len(batch.Messages) <= lightMessages && !q.Backlogged()
}

// candidate is a queue that may have a place in the recent part of a round.
type candidate struct {
	queue *queue.Queue
	// heavy is set if the queue has a backlog, or is one of a crowd.
	heavy bool
	// rank counts the earlier candidates whose subjects have the same first token.
	rank int
}

// spread orders candidates so that the first tokens of their subjects take turns, and the heavy ones come last.
// So a flood under one first token leaves room for the others, even while it is as recent as they are.
func spread(candidates []candidate, now int64) {
	counts := map[string]int{}
	for i := range candidates {
		token := firstToken(candidates[i].queue)
		candidates[i].rank = counts[token]
		counts[token]++
	}
	for i := range candidates {
		c := &candidates[i]
		isStale := c.queue.ReadyKey().Due < now-staleAfter
		c.heavy = c.heavy || isStale && counts[firstToken(c.queue)] >= staleCrowd
		if c.heavy {
			c.rank += maxCandidates
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.rank, b.rank) })
}

func firstToken(q *queue.Queue) string {
	token, _, _ := strings.Cut(q.Subject(), ".")
	return token
}

// latestReady returns the queues that became ready last by the given time, in the order in which to serve them.
func (p *Partition) latestReady(until int64) []candidate {
	var candidates []candidate
	p.queues.Latest(until, func(q *queue.Queue, inCrowd bool) bool {
		candidates = append(candidates, candidate{queue: q, heavy: inCrowd || q.Backlogged()})
		return len(candidates) < maxCandidates
	})
	spread(candidates, until)
	return candidates
}

// latestToRefuse returns up to limit queues whose backoffs have ended, from among the last to begin refusing.
func (p *Partition) latestToRefuse(now int64, limit int, filter model.QueueFilter) []*queue.Queue {
	var candidates []candidate
	looked := 0
	for q := range p.queues.Refusing {
		if key := q.ReadyKey(); key.Seq != 0 && key.Due <= now && isEligible(q, filter) {
			candidates = append(candidates, candidate{queue: q})
		}
		looked++
		if looked == maxCandidates {
			break
		}
	}
	spread(candidates, now)
	latest := make([]*queue.Queue, min(len(candidates), limit))
	for i := range latest {
		latest[i] = candidates[i].queue
	}
	return latest
}

// recentPart is the part of a round that is for the most recent subjects. Set its limits, and call fillRecent.
type recentPart struct {
	limit, maxBytes int
	// onlyLight leaves out all but light traffic that fits in maxBytes.
	onlyLight bool
	// onlyWhole leaves out the subjects that have more due than they can be given here. It is set if the rest
	// of the round has a place for them.
	onlyWhole bool

	batches []model.SubjectBatch
	taken   map[*queue.Queue]bool
	// messages and bytes are what the batches take. bytes leaves out the one batch that may be too large.
	messages, bytes int
	hasTooLarge     bool
}

func (p *Partition) fillRecent(part *recentPart, now int64, filter model.QueueFilter) {
	part.taken = map[*queue.Queue]bool{}
	for _, c := range p.latestReady(now) {
		limit := min(part.limit-part.messages, lightMessages)
		if limit <= 0 || c.heavy && part.onlyLight {
			return
		}
		if !isEligible(c.queue, filter) {
			continue
		}
		due := countDue(c.queue, now, limit+1)
		if part.onlyWhole && due > limit {
			continue
		}
		batch, size := p.dueBatch(c.queue, now, limit, part.maxBytes/recentShare)
		if part.onlyWhole && len(batch.Messages) < due || !part.takeBytes(size) {
			continue
		}
		batch.Light = !c.heavy
		part.batches = append(part.batches, batch)
		part.taken[c.queue] = true
		part.messages += len(batch.Messages)
	}
}

// takeBytes counts a batch's size, and reports whether the part has room for it. One batch may be too large,
// or a large message would never have a place. It takes nothing from the small ones behind it.
func (r *recentPart) takeBytes(size int) bool {
	if r.bytes+size <= r.maxBytes {
		r.bytes += size
		return true
	}
	if r.onlyLight || r.hasTooLarge {
		return false
	}
	r.hasTooLarge = true
	return true
}

// LightBatches is like DueBatches, but proposes only light traffic that came due recently, and stays within maxBytes.
func (p *Partition) LightBatches(now int64, limit, maxBytes int, filter model.QueueFilter) []model.SubjectBatch {
	recent := recentPart{limit: limit, maxBytes: maxBytes, onlyLight: true}
	p.fillRecent(&recent, now, filter)
	return recent.batches
}

// UpcomingRecent is like Upcoming, for the part of a round that goes to the most recent subjects.
func (p *Partition) UpcomingRecent(until int64, limit int) []uint64 {
	var seqs []uint64
	for _, c := range p.latestReady(until) {
		if len(seqs) >= limit {
			break
		}
		seqs = append(seqs, firstDue(c.queue, until, min(limit-len(seqs), lightMessages))...)
	}
	return seqs
}
