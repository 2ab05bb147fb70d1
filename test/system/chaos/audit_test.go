//go:build unix

package chaos

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	examplesShown = 5
	// longStall is more than any one fault and the election after it explain.
	longStall = 20 * time.Second
)

// audit holds the target and the stories against the promises.
type audit struct {
	*cluster
	stories []*story
	// retried has the messages, by their sequences in the log, that had to be sent again.
	retried map[uint64]bool

	lateness  []time.Duration
	overtaken int
	// stalls has the worst lateness by the second in which it ended.
	stalls   map[int64]time.Duration
	breaches map[string]int
}

func newAudit(c *cluster) *audit {
	return &audit{cluster: c, breaches: map[string]int{}, stalls: map[int64]time.Duration{}}
}

func (a *audit) breach(kind, format string, args ...any) {
	if a.breaches[kind]++; a.breaches[kind] <= examplesShown {
		a.T.Errorf("%s: %s", kind, fmt.Sprintf(format, args...))
	}
}

// findRetried reads the records until the context ends. Only they tell which messages were tried again:
// those that were settled as failed, or were unsettled at a claim.
func (c *cluster) findRetried(ctx context.Context) map[uint64]bool {
	retried, seen := map[uint64]bool{}, uint64(0)
	unsettled := map[string]map[uint64]bool{} // by partition
	for ctx.Err() == nil {
		// If the log is cut past it, it begins again at what is left.
		_ = (&follow.Reader{
			JetStream: c.JS, Log: slog.New(slog.DiscardHandler), Stream: rig.Log, Filters: []string{"_DELAYER.*.rec"},
			Handle: func(m follow.Message) {
				record, err := codec.DecodeRecord(m.Data)
				if err != nil || m.Seq <= seen {
					return
				}
				if seen = m.Seq; record.Claim != nil || unsettled[m.Subject] == nil {
					maps.Copy(retried, unsettled[m.Subject])
					unsettled[m.Subject] = map[uint64]bool{}
				}
				for _, settle := range record.Settles {
					if delete(unsettled[m.Subject], settle.Seq); settle.Outcome != model.Accepted {
						retried[settle.Seq] = true
					}
				}
				for _, release := range record.Releases {
					if release.Verdict == model.Send {
						unsettled[m.Subject][release.Seq] = true
					}
				}
			},
		}).Run(ctx)
	}
	return retried
}

// place is a delivery's in its subject's line.
type place struct {
	due int64
	seq uint64
	id  int
}

// readTarget adds each delivery to its story.
func (a *audit) readTarget() {
	var last uint64
	a.persist("the target answers", func(ctx context.Context) error {
		stream, err := a.JS.Stream(ctx, target)
		if err == nil {
			last = stream.CachedInfo().State.LastSeq
		}
		return err
	})
	ctx, stop := context.WithTimeout(a.T.Context(), 10*rig.Patience)
	defer stop()
	var furthest [subjects]place
	reader := follow.Reader{JetStream: a.JS, Log: slog.New(slog.DiscardHandler), Stream: target, Handle: func(m follow.Message) {
		if at, ok := a.take(m); ok {
			a.checkOrder(&furthest[at.id%subjects], at)
		}
		if m.Seq == last {
			stop()
		}
	}}
	rig.Equal(a.T, "the target has deliveries", last > 0, true)
	rig.Must(0, reader.Run(ctx))(a.T)
	rig.Equal(a.T, "the last delivery read", reader.LastSeq, last)
}

func (a *audit) take(m follow.Message) (at place, ok bool) {
	var version uint8
	_, bodyErr := fmt.Sscan(string(m.Data), &at.id, &version)
	_, seqErr := fmt.Sscanf(m.Header.Get("Nats-Msg-Id"), "DELAYER-%d-", &at.seq)
	due, dueErr := time.Parse(time.RFC3339Nano, m.Header.Get("Delayer-Due"))
	if bodyErr != nil || seqErr != nil || dueErr != nil || at.id >= len(a.stories) ||
		string(m.Data) != bodyOf(at.id, version) || m.Subject != subjectOf(at.id) || m.Header.Get("Delayer-Id") != strconv.Itoa(at.id) {
		a.breach("altered", "%s %v %q", m.Subject, m.Header, m.Data)
		return at, false
	}
	s := a.stories[at.id]
	repeated := slices.ContainsFunc(s.events, func(e event) bool { return e.verb == leave && e.version == version })
	at.due = due.UnixNano()
	s.events = append(s.events, event{verb: leave, answer: stored, version: version, due: at.due, called: min(at.due, m.Time), returned: m.Time})
	a.lateness = append(a.lateness, time.Duration(m.Time-at.due))
	if late, second := time.Duration(m.Time-at.due), m.Time/int64(time.Second); late > longStall {
		a.stalls[second] = max(a.stalls[second], late)
	}
	switch {
	case repeated:
		a.breach("stored twice", "at %d, %s", m.Seq, s)
	case m.Time < at.due:
		a.breach("early", "%s", s)
	case m.Header.Get(firstStamp) != m.Header.Get(secondStamp):
		a.breach("two versions of the processors", "%v", m.Header)
	}
	return at, !repeated
}

// checkOrder lets a message be overtaken only if it was tried again, or may have had its due time only after the other was due.
func (a *audit) checkOrder(furthest *place, at place) {
	if at.due > furthest.due || at.due == furthest.due && at.seq > furthest.seq {
		*furthest = at
		return
	}
	s := a.stories[at.id]
	if slices.ContainsFunc(s.events, func(e event) bool {
		return e.verb != leave && e.due == at.due && (e.answer == unknown || e.returned >= furthest.due)
	}) {
		return
	}
	if a.overtaken++; !a.retried[at.seq] {
		a.breach("out of order", "#%d, %s\ncame after #%d, %s", at.seq, s, furthest.seq, a.stories[furthest.id])
	}
}

func (a *audit) checkStories(finished time.Time) {
	for _, s := range a.stories {
		if !s.isPossible(finished.UnixNano()) {
			a.breach("lost, or a false answer", "%s", s)
		}
	}
}

// checkSidecars looks for what no fault here should lead to.
func (a *audit) checkSidecars() {
	a.persist("the dead letters are counted", func(ctx context.Context) error {
		stream, err := a.JS.Stream(ctx, "DELAYER_DEAD")
		if err == nil && stream.CachedInfo().State.LastSeq > 0 {
			a.breach("dead letters", "%d", stream.CachedInfo().State.LastSeq)
		}
		return err
	})
	for _, sidecar := range a.sidecars {
		for line := range strings.Lines(string(rig.Must(os.ReadFile(sidecar.log))(a.T))) {
			if strings.Contains(line, "level=ERROR") {
				a.breach("errors logged", "%s: %s", sidecar.name, line)
			}
		}
	}
}

func (a *audit) report() {
	var counts [putBlock + 1][notFound + 1]int
	for _, s := range a.stories {
		for _, e := range s.events {
			if e.verb <= putBlock {
				counts[e.verb][e.answer]++
			}
		}
	}
	for v, name := range []string{schedule: "schedules", cancel: "cancels", move: "moves", putBlock: "blocks"} {
		n := counts[v]
		a.T.Logf("%s: %d acknowledged, %d done, %d too_late, %d not_found, %d with no answer", name, n[stored], n[done], n[tooLate], n[notFound], n[unknown])
	}
	slices.Sort(a.lateness)
	late := func(share float64) time.Duration {
		return a.lateness[int(share*float64(len(a.lateness)-1))].Round(time.Millisecond)
	}
	a.T.Logf("deliveries: %d; %d failed or in doubt once; %d overtaken", len(a.lateness), len(a.retried), a.overtaken)
	a.T.Logf("lateness: median %v, p99 %v, worst %v", late(0.5), late(0.99), late(1))
	for _, second := range slices.Sorted(maps.Keys(a.stalls)) {
		if a.stalls[second+1]+a.stalls[second+2] == 0 {
			a.T.Logf("a stall of %v ended at %s", a.stalls[second].Round(time.Second), time.Unix(second, 0).UTC().Format(time.TimeOnly))
		}
	}
	a.T.Logf("breaches: %v", a.breaches)
}
