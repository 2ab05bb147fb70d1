package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// A probe is an empty message to a target, which the servers trace and do not deliver. It goes over the connection
// for deliveries, so it meets the same mappings, imports, links and permissions as a delivery would.

const (
	traceDestHeader = "Nats-Trace-Dest"
	traceOnlyHeader = "Nats-Trace-Only"
	// traceMark begins the last token of a subject for reports. Alone, it is the token for replies to probes.
	traceMark = "~"

	// hopPatience is how long a probe waits for a further server before it is sent again.
	hopPatience = time.Second
	// maxProbes bounds the probes that the first server has not reported on. It queues its reports without a limit.
	maxProbes = 1024
	// maxReports bounds the reports that are kept for one message.
	maxReports = 1 << 14
)

var errDisconnected = errors.New("the connection to the server broke")

// tracer collects the reports about traced messages, which are probes and some deliveries. It is safe for
// concurrent use, and calls nothing while it holds its lock.
type tracer struct {
	conn      *nats.Conn
	inbox     *inbox
	logDomain string
	// slots has an element for each probe that counts toward maxProbes.
	slots chan struct{}

	mu     sync.Mutex
	lastID uint64
	traces map[uint64]*trace
	// probesTo has the probes to each subject that a denial may be about.
	probesTo map[string][]*trace
	// lastReported is the latest trace that the first server has reported on.
	lastReported answer
}

// trace is a traced message whose reports are awaited.
type trace struct {
	id uint64
	// probed is the subject of a probe. It is empty for a delivery.
	probed  string
	reports map[string]*traceReport
	// awaited has the hops that a report has named, and that have not reported.
	awaited  map[string]bool
	deadline time.Time
	timer    *time.Timer
	hasSlot  bool
	// done is nil once it has been called.
	done func(path, error)
}

func newTracer(conn *nats.Conn, inbox *inbox, logDomain string) *tracer {
	return &tracer{
		conn: conn, inbox: inbox, logDomain: logDomain, slots: make(chan struct{}, maxProbes),
		traces: map[uint64]*trace{}, probesTo: map[string][]*trace{},
	}
}

// probe sends count probes to a subject at once, and returns their paths. A path is incomplete if a further
// server has not reported within patience. If asks is set, a stream that acknowledges answers each probe.
func (t *tracer) probe(
	ctx context.Context, subject string, count int, patience time.Duration, asks bool,
) ([]path, error) {
	type result struct {
		path path
		err  error
	}
	results := make(chan result, count)
	for range count {
		select {
		case t.slots <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		t.send(t.begin(subject, patience, func(p path, err error) { results <- result{p, err} }), subject, asks)
	}

	paths := make([]path, 0, count)
	for range count {
		select {
		case r := <-results:
			if r.err != nil {
				return nil, r.err
			}
			paths = append(paths, r.path)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return paths, nil
}

// follow has the servers report on a delivery. done is called once, on any goroutine.
func (t *tracer) follow(msg *nats.Msg, done func(path, error)) {
	if msg.Header == nil {
		msg.Header = nats.Header{}
	}
	msg.Header.Set(traceDestHeader, t.destination(t.begin("", ackTimeout, done)))
}

func (t *tracer) destination(id uint64) string {
	return t.inbox.echo(traceMark + strconv.FormatUint(id, replyBase))
}

func (t *tracer) begin(probed string, patience time.Duration, done func(path, error)) (id uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastID++
	tr := &trace{
		id: t.lastID, probed: probed, deadline: time.Now().Add(patience), done: done,
		reports: map[string]*traceReport{}, awaited: map[string]bool{},
	}
	tr.timer = time.AfterFunc(hopPatience, func() { t.onTimer(tr) })
	t.traces[tr.id] = tr
	if probed != "" {
		tr.hasSlot = true
		t.probesTo[probed] = append(t.probesTo[probed], tr)
	}
	return tr.id
}

func (t *tracer) send(id uint64, subject string, asks bool) {
	var reply string
	if asks {
		reply = t.inbox.prefix + traceMark
	}
	err := t.conn.PublishMsg(&nats.Msg{Subject: subject, Reply: reply, Header: nats.Header{
		traceOnlyHeader: {"true"},
		mqttHeader:      {"1"},
		traceDestHeader: {t.destination(id)},
		// No stream can have this name. So a stream that acknowledges answers with its own, and stores nothing.
		natsjs.ExpectedStreamHeader: {"delayer.probe"},
	}})
	if err != nil {
		t.fail(id, errDisconnected)
	}
}

// sendAgain repeats a probe, after the server has denied the subject for its reports.
func (t *tracer) sendAgain(id uint64) {
	t.mu.Lock()
	tr := t.traces[id]
	t.mu.Unlock()
	if tr != nil && tr.probed != "" {
		t.send(id, tr.probed, true)
	}
}

// onReport takes one server's report on the message with an ID.
func (t *tracer) onReport(id uint64, data []byte) {
	report := &traceReport{}
	if json.Unmarshal(data, report) != nil || len(report.Events) == 0 {
		return
	}
	if p, done := t.add(id, report); done != nil {
		done(p, nil)
	}
}

// add keeps a report. If that has settled the path, it returns the function to call with it.
func (t *tracer) add(id uint64, report *traceReport) (_ path, done func(path, error)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	tr := t.traces[id]
	if tr == nil || tr.done == nil || len(tr.reports) >= maxReports {
		return path{}, nil
	}
	hop := report.hop()
	if hop == firstHop {
		t.lastReported = answer{id: id, at: time.Now()}
		t.freeSlot(tr)
	}
	tr.reports[hop] = report
	delete(tr.awaited, hop)
	hasStream := false
	for _, event := range report.Events {
		hasStream = hasStream || event.Type == eventStream
		if event.Hop != "" && event.Error == "" && tr.reports[event.Hop] == nil {
			tr.awaited[event.Hop] = true
		}
	}
	// A hub may have thousands of leaves, so the reports are joined only when that may settle the path.
	if tr.reports[firstHop] == nil || len(tr.awaited) > 0 && !hasStream && hop != firstHop {
		return path{}, nil
	}

	p := pathOf(tr.reports, t.logDomain)
	if !p.isFinal() {
		return path{}, nil
	}
	done = tr.done
	tr.done = nil
	// The denial of a probe can be handled after its report, so a denied probe stays until its timer fires.
	if !p.denied {
		t.remove(tr)
	}
	return p, done
}

func (t *tracer) onTimer(tr *trace) {
	t.mu.Lock()
	reported := tr.reports[firstHop] != nil
	// A server that is still reporting on earlier messages is only slow.
	if last := t.lastReported; !reported && last.id < tr.id && last.at.Add(ackTimeout).After(tr.deadline) {
		tr.deadline = last.at.Add(ackTimeout)
	}
	if t.traces[tr.id] != nil && tr.done != nil && time.Now().Before(tr.deadline) {
		// A server that has only just heard of the inbox may have dropped its report. And the silent server may be
		// a leader that has been replaced since.
		resend := reported && tr.probed != ""
		tr.timer.Reset(hopPatience)
		t.mu.Unlock()
		if resend {
			t.send(tr.id, tr.probed, true)
		}
		return
	}

	done := tr.done
	tr.done = nil
	t.remove(tr)
	t.mu.Unlock()
	switch {
	case done == nil:
	case reported:
		done(pathOf(tr.reports, t.logDomain), nil)
	default:
		done(path{}, fmt.Errorf("%w to a probe of the subject", errNoAnswer))
	}
}

// remove forgets a trace. The caller holds t.mu.
func (t *tracer) remove(tr *trace) {
	tr.timer.Stop()
	t.freeSlot(tr)
	delete(t.traces, tr.id)
	t.unlist(tr)
}

func (t *tracer) freeSlot(tr *trace) {
	if tr.hasSlot {
		tr.hasSlot = false
		<-t.slots
	}
}

func (t *tracer) unlist(tr *trace) {
	others := slices.DeleteFunc(t.probesTo[tr.probed], func(other *trace) bool { return other == tr })
	if len(others) == 0 {
		delete(t.probesTo, tr.probed)
	} else {
		t.probesTo[tr.probed] = others
	}
}

func (t *tracer) fail(id uint64, cause error) {
	t.mu.Lock()
	var done func(path, error)
	if tr := t.traces[id]; tr != nil {
		done = tr.done
		tr.done = nil
		t.remove(tr)
	}
	t.mu.Unlock()
	if done != nil {
		done(path{}, cause)
	}
}

// onDisconnect ends every trace.
func (t *tracer) onDisconnect() {
	t.mu.Lock()
	ids := slices.Collect(maps.Keys(t.traces))
	t.mu.Unlock()
	for _, id := range ids {
		t.fail(id, errDisconnected)
	}
}

// explainsDenial reports whether the denial of a publish to a subject may be about a probe. Each probe explains
// one denial.
func (t *tracer) explainsDenial(subject string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	probes := t.probesTo[subject]
	if len(probes) > 0 {
		t.unlist(probes[0])
	}
	return len(probes) > 0
}

// isProbing reports whether a probe is on its way, or has just been denied.
func (t *tracer) isProbing() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.probesTo) > 0
}
