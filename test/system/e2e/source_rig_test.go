package e2e

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/source"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// allOfEvents is a source that delivers every message of EVENTS at once.
const allOfEvents = "EVENTS:later.>=due.> delay=1ms id-header=Order"

var (
	// otherEvents is a second origin, beside EVENTS.
	otherEvents = natsjs.StreamConfig{Name: "OTHER", Subjects: []string{"other.>"}}
	dueStream   = natsjs.StreamConfig{Name: "DUE", Subjects: []string{"due.>"}}
)

// sourceRig is a rig with the origin EVENTS, the target DUE, and a sidecar that a test restarts with
// different sources. It reads each delivery once, so a test says what it expects step by step, and
// ends with expectNoMore.
type sourceRig struct {
	*rig.Rig
	// config and login are what start and serve use.
	config sidecar.Config
	login  []nats.Option
	// site is the sidecar that start has started, until stop.
	site *site

	due *rig.Inbox
	// received counts the deliveries that were read from due.
	received int
	// usedIDs counts the calls of usedMsgID.
	usedIDs int
}

// newSourceRig starts a server with no sidecar. The log is not truncated unless the test calls
// truncateOften.
func newSourceRig(t *testing.T) *sourceRig {
	t.Helper()
	return sourceRigOn(rig.New(t, nil))
}

func sourceRigOn(r *rig.Rig) *sourceRig {
	r.T.Helper()
	withEvents(r.T, r)
	r.Stream(dueStream)
	return &sourceRig{Rig: r, config: sidecar.Config{Partitions: 2}, due: r.Watch(dueStream.Name)}
}

// truncateOften makes the sidecars that start from now on truncate the log almost at once.
func (s *sourceRig) truncateOften() { s.config.TrimAfter = 50 * time.Millisecond }

// start stops the sidecar if it runs, and starts one with these values of --source. With none, the
// deployment's sources stay as they are.
func (s *sourceRig) start(sources ...string) {
	s.T.Helper()
	s.stop()
	started := s.serve(sources...)
	s.site = &started
}

// serve starts one more sidecar, with these values of --source.
func (s *sourceRig) serve(sources ...string) site {
	s.T.Helper()
	config := s.config
	for _, text := range sources {
		if text == "none" {
			config.RemoveSources = true
			continue
		}
		config.Sources = append(config.Sources, sidecar.Source(rig.Must(source.Parse(text))(s.T)))
	}
	config.HTTP = rig.Must((&net.ListenConfig{}).Listen(s.Ctx(), "tcp", "127.0.0.1:0"))(s.T)
	return site{s.Sidecar(config, s.login...), s.T, "http://" + config.HTTP.Addr().String()}
}

func (s *sourceRig) stop() {
	s.T.Helper()
	if s.site != nil {
		s.site.Stop()
		s.site = nil
	}
}

// emitMany publishes count messages, and returns their bodies: name-0, name-1 and so on. Each
// message also has its body as the value of the header Order, and of each header in also.
func (s *sourceRig) emitMany(subject, name string, count int, also ...string) []string {
	s.T.Helper()
	bodies := make([]string, count)
	s.PublishAll(count, func(i int) *nats.Msg {
		bodies[i] = name + "-" + strconv.Itoa(i)
		msg := rig.Msg(subject, bodies[i], "Order:"+bodies[i])
		for _, header := range also {
			msg.Header.Set(header, bodies[i])
		}
		return msg
	})
	return bodies
}

// emitAndCancel publishes a message on later.<token>, and cancels it. The message is due at once, so a
// second copy of it would be delivered.
func (s *sourceRig) emitAndCancel(token, id string) {
	s.T.Helper()
	// The pause keeps the message from being delivered on a slow machine.
	rig.Must(0, s.Client.Pause(s.Ctx(), "due."+token))(s.T)
	emit(s.Rig, "later."+token, id, "Order:"+id)
	s.AwaitState("due."+token, id, client.StatePending)
	rig.Equal(s.T, "the cancel", s.Cancel("due."+token, id), client.Cancelled)
	rig.Must(s.Client.Resume(s.Ctx(), "due."+token))(s.T)
}

// usedMsgID returns a Nats-Msg-Id header whose value the log has just seen. The server will not
// copy a message that has it.
func (s *sourceRig) usedMsgID() string {
	s.T.Helper()
	s.usedIDs++
	header := fmt.Sprint("Nats-Msg-Id:used-", s.usedIDs)
	s.Publish("due.unused", "", "Delayer-Cancel:nothing", header)
	return header
}

// expect requires that the next deliveries have exactly these bodies, in any order. It returns the
// deliveries in the order in which they were stored.
func (s *sourceRig) expect(bodies ...string) []*nats.Msg {
	s.T.Helper()
	missing := slices.Clone(bodies)
	defer func() {
		if len(missing) > 0 {
			s.T.Logf("%d of %d were not delivered, such as %.40q", len(missing), len(bodies), missing[0])
		}
	}()
	var deliveries []*nats.Msg
	for len(missing) > 0 {
		msg := s.due.Next()
		s.received++
		i := slices.Index(missing, string(msg.Data))
		if i < 0 {
			s.T.Fatalf("%.40q was delivered to %s, and should not have been, or not again", msg.Data, msg.Subject)
		}
		missing = slices.Delete(missing, i, i+1)
		deliveries = append(deliveries, msg)
	}
	return deliveries
}

// expectNoMore requires that the source which takes this subject has nothing more to deliver.
//
// It sends two messages after all others. The server copies the first, so it arrives after anything
// that the server copies. A sidecar has to fetch the second, so it arrives after anything that is
// fetched. The second adds 1 to the source's count of fetched messages.
func (s *sourceRig) expectNoMore(subject string) {
	s.T.Helper()
	copied := fmt.Sprint("copied after ", s.received)
	fetched := fmt.Sprint("fetched after ", s.received)
	emit(s.Rig, subject, copied, now)
	emit(s.Rig, subject, fetched, now, s.usedMsgID())
	s.expect(copied, fetched)
	s.requireAllReceived()
}

// requireAllReceived waits until nothing is pending, and requires that every delivery was expected.
func (s *sourceRig) requireAllReceived() {
	s.T.Helper()
	s.AwaitStatus("nothing is pending or waits to be copied", func(status api.StatusReply) bool {
		lags := func(source api.Source) bool { return source.Lag > 0 }
		return status.Pending == 0 && status.Lag == 0 && !slices.ContainsFunc(status.Sources, lags)
	})
	if stored := int(s.State(dueStream.Name).Msgs); stored != s.received {
		s.T.Fatalf("%d deliveries were expected, and there are %d; the next is %.40q", s.received, stored, s.due.Next().Data)
	}
}

// requireClean requires that the status has no problem, and that no source has missed a message.
func (s *sourceRig) requireClean() {
	s.T.Helper()
	status := s.Status()
	rig.Equal(s.T, "the problems", strings.Join(status.Problems, "; "), "")
	for _, source := range status.Sources {
		rig.Equal(s.T, "the missed messages of "+source.Filter, source.Missed, 0)
	}
}

// awaitCounts waits until the first source has these counts in the status, and in the metrics of
// each site.
func (s *sourceRig) awaitCounts(missed, fetched uint64, sites ...site) {
	s.T.Helper()
	var first api.Source
	s.AwaitStatus(fmt.Sprintf("%d are missed and %d are fetched", missed, fetched), func(status api.StatusReply) bool {
		if len(status.Sources) == 0 {
			return false
		}
		first = status.Sources[0]
		return first.Missed == missed && first.Fetched == fetched
	})
	labels := fmt.Sprintf("{filter=%q,stream=%q}", first.Filter, first.Stream)
	for _, site := range sites {
		awaitMetrics(s.Rig, map[string]float64{
			"delayer_source_missed_messages_total" + labels:  float64(missed),
			"delayer_source_fetched_messages_total" + labels: float64(fetched),
		}, site)
	}
}

// stall stops the copying of a source, while sidecars go on working. It gives the log a limit that
// leaves room only for small entries, and publishes a message that does not fit. It returns that
// message's body, and a function that lifts the limit.
func (s *sourceRig) stall(subject string) (body string, resume func()) {
	s.T.Helper()
	const room = 512 << 10
	limit := int64(s.State(rig.Log).Bytes) + room
	s.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.MaxBytes = limit })
	body = strings.Repeat("x", int(limit))
	emit(s.Rig, subject, body)
	return body, func() { s.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.MaxBytes = -1 }) }
}

// backUpAndRestore stops the sidecar, and replaces the deployment's streams with a backup of them.
func (s *sourceRig) backUpAndRestore() {
	s.T.Helper()
	s.stop()
	s.Restore(s.Backup(rig.OwnStreams...))
}

// sourceCases runs the cases concurrently, each on a sourceRig of its own.
func sourceCases(t *testing.T, cases map[string]func(*sourceRig)) {
	t.Helper()
	subtests := newConcurrentSubtests(t)
	defer subtests.Wait()
	for name, test := range cases {
		subtests.run(name, func(t *testing.T) { test(newSourceRig(t)) })
	}
}
