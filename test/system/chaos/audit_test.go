//go:build unix

package chaos

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	// maxExamples is how many violations of each kind are shown. The rest are only counted.
	maxExamples = 5
	// longStall is more lateness than the takeover of a frozen sidecar's partitions can explain.
	longStall = 5 * time.Second
)

// audit checks the deliveries and the users' traces against the promises. It belongs to the test's
// goroutine. Call checkDeliveries first, because it completes the traces. Then call the other checks,
// and then report.
type audit struct {
	t       *testing.T
	cluster *cluster
	// traces is indexed by message ID.
	traces []*trace
	// retried has the log sequences of the messages that had to be sent again.
	retried map[uint64]bool

	// latest has, for each subject, the delivery so far that sorts last.
	latest [subjectCount]delivery
	// overtaken counts the deliveries that came after a delivery that they should have preceded.
	overtaken int
	// lateness has one value for each delivery.
	lateness []time.Duration
	// stalls has the worst lateness above longStall, by the Unix second of the delivery.
	stalls map[int64]time.Duration
	// violations counts the failed checks by kind.
	violations map[string]int
}

func newAudit(c *cluster, traces []*trace, retried map[uint64]bool) *audit {
	return &audit{
		t:          c.t,
		cluster:    c,
		traces:     traces,
		retried:    retried,
		stalls:     map[int64]time.Duration{},
		violations: map[string]int{},
	}
}

// violation counts a failed check, and fails the test.
func (a *audit) violation(kind, format string, args ...any) {
	a.violations[kind]++
	if a.violations[kind] <= maxExamples {
		a.t.Errorf("%s: %s", kind, fmt.Sprintf(format, args...))
	}
}

// delivery is what the audit needs of a message in the target stream.
type delivery struct {
	id      int
	version uint8
	// due is in Unix nanoseconds.
	due int64
	// logSeq is the message's sequence in delayer's log.
	logSeq uint64
}

// sortsAfter reports whether d should be delivered after another message of the same subject.
func (d delivery) sortsAfter(other delivery) bool {
	if d.due != other.due {
		return d.due > other.due
	}
	return d.logSeq > other.logSeq
}

// parseDelivery decodes a message in the target stream. It reports false unless the body, the subject
// and the headers are those of a message that the workload could have scheduled.
func parseDelivery(m follow.Message) (d delivery, intact bool) {
	_, bodyErr := fmt.Sscan(string(m.Data), &d.id, &d.version)
	_, seqErr := fmt.Sscanf(m.Header.Get("Nats-Msg-Id"), "DELAYER-%d-", &d.logSeq)
	due, dueErr := time.Parse(time.RFC3339Nano, m.Header.Get("Delayer-Due"))
	if bodyErr != nil || seqErr != nil || dueErr != nil {
		return delivery{}, false
	}
	d.due = due.UnixNano()
	intact = string(m.Data) == bodyOf(d.id, d.version) &&
		m.Subject == subjectOf(d.id) &&
		m.Header.Get("Delayer-Id") == idText(d.id)
	return d, intact
}

// checkDeliveries reads the whole target stream, checks each delivery, and adds it to its trace.
func (a *audit) checkDeliveries() {
	lastSeq := a.cluster.lastSeq(targetStream)
	rig.Equal(a.t, "whether the target stream has deliveries", lastSeq > 0, true)

	ctx, stop := context.WithTimeout(a.t.Context(), 10*rig.Timeout)
	defer stop()
	reader := follow.Reader{
		JetStream: a.cluster.js,
		Log:       slog.New(slog.DiscardHandler),
		Stream:    targetStream,
		Handle: func(m follow.Message) {
			if m.Subject != plainSubject {
				a.checkDelivery(m)
			}
			if m.Seq == lastSeq {
				stop()
			}
		},
	}
	rig.Must(0, reader.Run(ctx))(a.t)
	rig.Equal(a.t, "the sequence of the last delivery read", reader.LastSeq, lastSeq)
}

func (a *audit) checkDelivery(m follow.Message) {
	d, intact := parseDelivery(m)
	if !intact || d.id >= len(a.traces) {
		a.violation("altered", "%s %v %q", m.Subject, m.Header, m.Data)
		return
	}

	tr := a.traces[d.id]
	isDuplicate := slices.ContainsFunc(tr.events, func(e event) bool {
		return e.kind == deliver && e.version == d.version
	})
	tr.events = append(tr.events, event{
		kind:    deliver,
		answer:  stored,
		version: d.version,
		due:     d.due,
		start:   min(d.due, m.Time),
		end:     m.Time,
	})
	a.noteLateness(d.due, m.Time)

	switch {
	case isDuplicate:
		a.violation("stored twice", "at sequence %d of the target stream, %s", m.Seq, tr)
		return
	case m.Time < d.due:
		a.violation("early", "%s", tr)
	case m.Header.Get(firstProcessorHeader) != m.Header.Get(secondProcessorHeader):
		a.violation("processed by two versions of the processors", "%v", m.Header)
	}
	a.checkOrder(d)
}

func (a *audit) noteLateness(due, storedAt int64) {
	lateness := time.Duration(storedAt - due)
	a.lateness = append(a.lateness, lateness)
	if lateness > longStall {
		second := storedAt / int64(time.Second)
		a.stalls[second] = max(a.stalls[second], lateness)
	}
}

// checkOrder checks that a subject's messages are delivered in order of due time, and then of
// arrival. A message may come later than that for two reasons. It was sent again, or the call that
// set its due time may have taken effect only after the other message was due.
func (a *audit) checkOrder(d delivery) {
	latest := &a.latest[d.id%subjectCount]
	if d.sortsAfter(*latest) {
		*latest = d
		return
	}

	tr := a.traces[d.id]
	mayHaveArrivedLate := slices.ContainsFunc(tr.events, func(e event) bool {
		setThisDueTime := e.kind != deliver && e.due == d.due
		return setThisDueTime && (e.answer == unknown || e.end >= latest.due)
	})
	if mayHaveArrivedLate {
		return
	}

	a.overtaken++
	if !a.retried[d.logSeq] {
		a.violation("out of order", "#%d, %s\ncame after #%d, %s", d.logSeq, tr, latest.logSeq, a.traces[latest.id])
	}
}

// checkTraces checks each trace against the model. The argument is a time at which the workload had
// ended and no message was pending.
func (a *audit) checkTraces(finished time.Time) {
	for _, tr := range a.traces {
		if !tr.isLinearizable(finished.UnixNano()) {
			a.violation("a lost message or a false answer", "%s", tr)
		}
	}
}

// checkNoDeadLetters fails if there is a dead letter, which none of the faults should cause.
func (a *audit) checkNoDeadLetters() {
	count := a.cluster.lastSeq(deadLetterStream)
	if count > 0 {
		a.violation("dead letters", "%d", count)
	}
}

// checkNoErrorsLogged fails if a sidecar has logged an error, which none of the faults should cause.
func (a *audit) checkNoErrorsLogged() {
	for _, sidecar := range a.cluster.sidecars {
		log := rig.Must(os.ReadFile(sidecar.logPath))(a.t)
		for line := range strings.Lines(string(log)) {
			if strings.Contains(line, "level=ERROR") {
				a.violation("errors logged", "%s: %s", sidecar.name, line)
			}
		}
	}
}

// report logs the totals.
func (a *audit) report() {
	var counts [finish + 1][notFound + 1]int
	for _, tr := range a.traces {
		for _, e := range tr.events {
			counts[e.kind][e.answer]++
		}
	}
	for _, kind := range []eventKind{schedule, cancel, move, block} {
		n := counts[kind]
		a.t.Logf("%ss: %d acknowledged, %d done, %d too_late, %d not_found, %d with no answer",
			kind, n[stored], n[done], n[tooLate], n[notFound], n[unknown])
	}

	a.t.Logf("deliveries: %d; messages with an attempt that failed or was in doubt: %d; overtaken: %d",
		len(a.lateness), len(a.retried), a.overtaken)
	slices.Sort(a.lateness)
	a.t.Logf("lateness: median %v, p99 %v, worst %v",
		quantile(a.lateness, 0.5), quantile(a.lateness, 0.99), quantile(a.lateness, 1))
	a.t.Logf("violations: %v", a.violations)
}

// reportStalls logs each long stall of the deliveries, beside that of the plain publishers at the time.
func (a *audit) reportStalls(plain *plainPublishers) {
	var worst time.Duration
	for _, second := range slices.Sorted(maps.Keys(a.stalls)) {
		// A backlog can take several seconds to be delivered. Report only the last of those seconds.
		worst = max(worst, a.stalls[second])
		if a.stalls[second+1] > 0 || a.stalls[second+2] > 0 {
			continue
		}
		ended := time.Unix(second+1, 0).UTC()
		a.t.Logf("a stall of %.1f s ended by %s; plain publishers stalled for %.1f s",
			worst.Seconds(), ended.Format(time.TimeOnly), plain.worstStall(ended.Add(-worst), ended).Seconds())
		worst = 0
	}
}

func quantile(sorted []time.Duration, q float64) time.Duration {
	return sorted[int(q*float64(len(sorted)-1))].Round(time.Millisecond)
}

// retryWatcher finds the messages that had to be sent again, which only the records in the log show.
// A message is sent again if its settle reports a failure, or if it has no settle yet when a new
// owner claims its partition.
//
// It belongs to the goroutine that calls run. Read retried only after run has returned.
type retryWatcher struct {
	// retried has the log sequences of those messages.
	retried map[uint64]bool
	// unsettled has the messages that were released and have no settle yet. Its key is the subject of
	// their partition's records.
	unsettled map[string]map[uint64]bool
	// lastSeq is the sequence of the last record that was handled.
	lastSeq uint64
}

func newRetryWatcher() *retryWatcher {
	return &retryWatcher{retried: map[uint64]bool{}, unsettled: map[string]map[uint64]bool{}}
}

// run reads the records until the context ends.
func (w *retryWatcher) run(ctx context.Context, js natsjs.JetStream) {
	for ctx.Err() == nil {
		reader := follow.Reader{
			JetStream: js,
			Log:       slog.New(slog.DiscardHandler),
			Stream:    rig.Log,
			Filters:   []string{"_DELAYER.*.rec"},
			Handle:    w.handle,
		}
		// The reader fails if the log is truncated past its position. The next reader then starts at
		// the oldest record that is left.
		_ = reader.Run(ctx)
	}
}

func (w *retryWatcher) handle(m follow.Message) {
	record, err := codec.DecodeRecord(m.Data)
	if err != nil || m.Seq <= w.lastSeq {
		return
	}
	w.lastSeq = m.Seq

	unsettled := w.unsettled[m.Subject]
	if record.Claim != nil || unsettled == nil {
		maps.Copy(w.retried, unsettled)
		unsettled = map[uint64]bool{}
		w.unsettled[m.Subject] = unsettled
	}
	for _, settle := range record.Settles {
		delete(unsettled, settle.Seq)
		if settle.Outcome != model.Accepted {
			w.retried[settle.Seq] = true
		}
	}
	for _, release := range record.Releases {
		if release.Verdict == model.Send {
			unsettled[release.Seq] = true
		}
	}
}
