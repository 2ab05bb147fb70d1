package sidecar

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

const duplicateWindow = 2 * time.Minute

// broker is the model of nats-server. Its streams never lose what they have stored.
type broker struct {
	*world
	streams []*modelStream
	mirrors []*consumer
	copiers []*copier
	// remembered has the last copy of each JetStream source, even of one that was removed.
	remembered map[string]copyPosition
}

type modelStream struct {
	config  natsjs.StreamConfig
	created time.Time
	kept    []*storedMsg
	last    uint64
	lastAt  time.Time
	// skew is how far the clock of the stream's leader is off.
	skew time.Duration
	// ids has the last message that was stored with each Nats-Msg-Id.
	ids map[string]*storedMsg
}

type storedMsg struct {
	*nats.Msg
	seq uint64
	at  time.Time
}

func newBroker(w *world) broker {
	b := broker{world: w, remembered: map[string]copyPosition{}}
	for _, subject := range simSubjects {
		if hasStream(subject) {
			b.create(natsjs.StreamConfig{Name: strings.ToUpper(subject), Subjects: []string{subject, subject + ".*"}})
		}
	}
	return b
}

func (b *broker) create(config natsjs.StreamConfig) {
	for _, limit := range []*int64{&config.MaxMsgs, &config.MaxBytes, &config.MaxMsgsPerSubject} {
		*limit = cmp.Or(*limit, -1)
	}
	config.MaxMsgSize = cmp.Or(config.MaxMsgSize, -1)
	config.Duplicates = duplicateWindow
	if b.named(config.Name) == nil {
		b.streams = append(b.streams, &modelStream{config: config, created: time.Now(), ids: map[string]*storedMsg{}})
	}
}

func (b *broker) find(is func(*modelStream) bool) *modelStream {
	if i := slices.IndexFunc(b.streams, is); i >= 0 {
		return b.streams[i]
	}
	return nil
}

func (b *broker) named(name string) *modelStream {
	return b.find(func(s *modelStream) bool { return s.config.Name == name })
}

// covering returns the stream that captures a subject, or nil.
func (b *broker) covering(subject string) *modelStream {
	return b.find(func(s *modelStream) bool { return matchesAny(s.config.Subjects, subject) })
}

func matchesAny(patterns []string, subject string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, subject) })
}

// lastOn and nextOn return a message with sequence 0 if there is none.
func (s *modelStream) lastOn(pattern string) *storedMsg {
	for _, m := range slices.Backward(s.kept) {
		if matches(pattern, m.Subject) {
			return m
		}
	}
	return &storedMsg{}
}

func (s *modelStream) nextOn(pattern string, from uint64) *storedMsg {
	first, _ := slices.BinarySearchFunc(s.kept, from, func(m *storedMsg, seq uint64) int { return int(m.seq) - int(seq) })
	for _, m := range s.kept[first:] {
		if matches(pattern, m.Subject) {
			return m
		}
	}
	return &storedMsg{}
}

// pubAck has the server's order of fields, on which the sender relies.
type pubAck struct {
	Error *natsjs.APIError `json:"error,omitempty"`
	natsjs.PubAck
}

func (s *modelStream) refuse(code int, errorCode natsjs.ErrorCode, why string) pubAck {
	return pubAck{&natsjs.APIError{Code: code, ErrorCode: errorCode, Description: why}, natsjs.PubAck{Stream: s.config.Name}}
}

// store makes the server's checks in the server's order: for a duplicate, for the expected sequence, and for room.
func (b *broker) store(s *modelStream, msg *nats.Msg, full bool) pubAck {
	id, now := msg.Header.Get(header.MsgID), time.Now().Add(s.skew)
	if first := s.ids[id]; id != "" && first != nil && now.Sub(first.at) < s.config.Duplicates {
		b.counts["duplicates dropped"]++
		return pubAck{PubAck: natsjs.PubAck{Stream: s.config.Name, Sequence: first.seq, Duplicate: true}}
	}
	if expected := msg.Header.Get(natsjs.ExpectedLastSubjSeqHeader); expected != "" {
		if last := strconv.FormatUint(s.lastOn(msg.Subject).seq, 10); expected != last {
			b.counts["writes fenced"]++
			return s.refuse(400, natsjs.JSErrCodeStreamWrongLastSequence, "wrong last sequence: "+last)
		}
	}
	if full {
		return s.refuse(503, 10077, "maximum messages exceeded")
	}
	if s == b.log() {
		msg.Subject = b.partitionedSubject(msg.Subject)
	}
	s.last++
	s.lastAt = now
	m := &storedMsg{msg, s.last, now}
	s.kept = append(s.kept, m)
	s.ids[id] = m
	b.note("%s #%d %s %s", s.config.Name, m.seq, m.Subject, b.observe(m))
	for _, c := range b.mirrors {
		c.enqueue(s, m)
	}
	return pubAck{PubAck: natsjs.PubAck{Stream: s.config.Name, Sequence: m.seq}}
}

// request is a message that a host has published.
type request struct {
	*nats.Msg
	host *host
	conn *simConn
}

func (r request) respond(kind traffic, status string, h nats.Header, data []byte) {
	// Core NATS loses nothing on a connection that lasts. A stream's reply can be lost, because it may come
	// from another server.
	if r.Reply == "" || kind != fromCore && r.host.loses("a reply") {
		return
	}
	r.host.transmit(kind, func() { r.conn.deliver(r.Reply, status, &nats.Msg{Subject: r.Reply, Header: h, Data: data}) })
}

func respondJSON[T any](r request, kind traffic, body T) {
	data, err := json.Marshal(body)
	if err != nil {
		r.host.fail("model: %v", err)
	}
	r.respond(kind, "", nil, data)
}

// receive handles a message from a sidecar's main connection.
func (b *broker) receive(r request) {
	if r.host.loses("a request") {
		return
	}
	if call, isAPI := strings.CutPrefix(r.Subject, natsjs.DefaultAPIPrefix); isAPI {
		b.serve(r, call)
	} else if s := b.covering(r.Subject); s != nil {
		respondJSON(r, fromAPI, b.store(s, r.Msg, false))
	} else {
		b.fail("model: nothing takes %s", r.Subject)
	}
}

// receiveDelivery handles a message from a sidecar's connection for deliveries.
func (b *broker) receiveDelivery(r request) {
	if strings.HasPrefix(r.Subject, nats.InboxPrefix) {
		// The sender publishes to its own inbox, to learn that the server has handled all before that.
		r.Reply = r.Subject
		r.respond(fromCore, "", nil, nil)
		return
	}
	if isProbe(r.Msg) {
		b.reportOn(r)
		return
	}
	m := b.users.onAttempt(r.Msg)
	// A stream may have no_ack for all that a sidecar knows, if both its config and its answer to a probe were lost.
	// It gets no report here, and the acknowledgement ends the message.
	if r.Header.Get(traceDest) != "" && b.covering(r.Subject) == nil {
		b.fail("model: a delivery to %s is traced, although no core target needs that", r.Subject)
	}
	behaviour := b.conditions.behaviourOf(r.Subject, b.now())
	s := b.covering(r.Subject)
	accepted := false
	switch {
	case s == nil && behaviour == refusing:
		r.respond(fromCore, "503", nats.Header{natsjs.SubjectHeader: {r.Subject}}, nil)
	case s == nil:
		b.note("a subscriber gets %s", r.Data)
		accepted = true
		if r.Subject == replySubject {
			b.reply(r, m, behaviour)
		}
	case behaviour == dropping || r.host.loses("a delivery"):
	case m.oversized && r.Subject == m.subject:
		respondJSON(r, fromTargets, s.refuse(400, 10054, "message size exceeds maximum allowed"))
	default:
		ack := b.store(s, r.Msg, behaviour == refusing)
		if behaviour != storingSilently {
			respondJSON(r, fromTargets, ack)
		}
		if ack.Duplicate {
			return
		}
		accepted = ack.Error == nil
	}
	b.users.onOutcome(m, r.Msg, accepted)
}

const traceDest = "Nats-Trace-Dest"

func isProbe(msg *nats.Msg) bool { return msg.Header.Get("Nats-Trace-Only") != "" }

// reportOn answers a probe. A stream that drops its messages has no leader, so that the probe finds only a tap.
func (b *broker) reportOn(r request) {
	type event map[string]string
	events := []event{{"type": "in", "subj": r.Subject}}
	behaviour := b.conditions.behaviourOf(r.Subject, b.now())
	switch s := b.covering(r.Subject); {
	case s != nil && behaviour != dropping:
		respondJSON(r, fromTargets, s.refuse(400, 10060, "expected stream does not match"))
		events = append(events, event{"type": "js", "stream": s.config.Name})
	case s != nil || behaviour != refusing:
		events = append(events, event{"type": "eg"})
	}
	r.Reply = r.Header.Get(traceDest)
	respondJSON(r, fromCore, map[string][]event{"events": events})
}

// reply answers a delivery as the subscriber of replySubject. While it has a fault, it is silent or slow,
// or replies with an error.
func (b *broker) reply(r request, m *sentMessage, behaviour targetBehaviour) {
	delay := r.host.latency()
	switch {
	case behaviour == dropping:
		return
	case behaviour == storingSilently && b.oneIn(2):
		r.respond(fromTargets, "", nats.Header{"Nats-Service-Error-Code": {"500"}}, nil)
		return
	case behaviour == storingSilently || b.faultsActive() && b.oneIn(20):
		b.counts["slow replies"]++
		delay = b.upTo(7 * time.Second)
	}
	b.after(delay, func() {
		b.note("the subscriber replies to %d", m.number)
		m.replied = true
		r.respond(fromTargets, "", nil, nil)
	})
}

// consumer pushes a bucket's keys to a mirror, or a stream's headers to a keeper: first the messages that are
// stored, and then every new one.
type consumer struct {
	request
	stream  *modelStream
	config  natsjs.ConsumerConfig
	pending []*storedMsg
	count   int
	gone    bool
}

func (c *consumer) enqueue(s *modelStream, m *storedMsg) {
	filters := c.config.FilterSubjects
	if filters == nil {
		filters = []string{cmp.Or(c.config.FilterSubject, ">")}
	}
	if !c.gone && s == c.stream && m.seq >= c.config.OptStartSeq && matchesAny(filters, m.Subject) {
		if h := c.host; strings.Contains(m.Subject, ".block.") && h.faultsActive() && h.oneIn(8) {
			h.note("host %d: the mirror falls behind", h.number)
			link := &h.links[fromBucket]
			link.stalledUntil = max(link.stalledUntil, h.now()+h.upTo(2*time.Second))
		}
		c.pending = append(c.pending, m)
		c.host.after(c.host.latency(), c.pushNext)
	}
}

func (c *consumer) pushNext() {
	m := c.pending[0]
	c.pending = c.pending[1:]
	c.count++
	c.push("", &nats.Msg{
		Subject: m.Subject, Header: m.Header, Data: m.Data,
		Reply: fmt.Sprintf("$JS.ACK.%s.c.1.%d.%d.%d.%d", c.stream.config.Name, m.seq, c.count, m.at.UnixNano(), len(c.pending)),
	})
}

func (c *consumer) push(status string, msg *nats.Msg) {
	if !c.host.loses("a key") {
		c.host.transmit(fromBucket, func() { c.gone = !c.conn.deliver(c.config.DeliverSubject, status, msg) })
	}
}

func (c *consumer) heartbeat() {
	c.host.after(c.config.IdleHeartbeat, func() {
		c.gone = c.gone || c.host.crashed
		if !c.gone {
			h := nats.Header{"Nats-Last-Consumer": {strconv.Itoa(c.count)}}
			c.push("100 Idle Heartbeat", &nats.Msg{Subject: c.config.DeliverSubject, Header: h})
			c.heartbeat()
		}
	})
}
