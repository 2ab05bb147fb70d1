package sidecar

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/source"
)

// In a seed with sources, an order on placed.<target> schedules a message, and a payment on paid.<target>
// cancels it. sidecar/internal/sourcing has a simulation of its own for the keeper's finer cases.

const orderIDHeader = "Order-Id"

var sourcedTargets = []string{"a", "b", "c", "d"}

var origins = []natsjs.StreamConfig{
	{Name: "ORDERS", Subjects: []string{"placed.*", "other.*"}},
	{Name: "PAYMENTS", Subjects: []string{"paid.*"}},
}

// These must each occur, like the cases of a check.
const (
	situationDropped  promiseCheck = "sources: copies dropped for their Nats-Msg-Id"
	situationFetched  promiseCheck = "sources: fetched messages"
	situationRepeated promiseCheck = "sources: copies of a message that the log had already"
	checkTakenOnce    promiseCheck = "P5: messages from a source counted in their partitions"
	checkPaymentWins  promiseCheck = "P3: cancels from a source that applied before the due time"
	checkHoldWins     promiseCheck = "P3: cancels from a source that applied before their message"
	checkReplaysAgree promiseCheck = "P1: positions in the sources compared between replays"
)

var sourceChecks = []promiseCheck{
	situationDropped, situationFetched, situationRepeated, checkTakenOnce, checkPaymentWins, checkHoldWins, checkReplaysAgree,
}

// originMessage is an order or a payment.
type originMessage struct {
	stream string
	// removed is set if the origin has lost the message, so that it may not have been taken.
	removed bool
	// firstStored is when the log first had the message. It has applied by surelyApplied, which is when the
	// last of the ways first brought it there. A way is a reading's copies, or its fetches.
	firstStored, surelyApplied time.Time
	ways                       []string
}

// chooseSources returns sources that take every order and payment, by one filter or by several.
func (w *world) chooseSources() []Source {
	sources := []Source{{Stream: "PAYMENTS", Filter: "paid.*", Target: "*", IDField: "order", Cancel: true, Hold: time.Hour}}
	for _, target := range pick(w, []string{"*"}, sourcedTargets) {
		sources = append(sources, Source{
			Stream:    "ORDERS",
			Filter:    "placed." + target,
			Target:    target,
			IDHeader:  orderIDHeader,
			FromFirst: w.oneIn(2),
		})
	}
	return sources
}

// setSourcesAtLevelOne leaves a source as an instance of level 1 would have, and has it copy a few orders.
func (w *world) setSourcesAtLevelOne() {
	w.counts["starts at level 1 with a source"]++
	src := source.Source{Stream: "ORDERS", Filter: "placed.*", Target: "*", IDHeader: orderIDHeader}
	command := codec.EncodeAdminCommand(&model.AdminCommand{
		Level:   level.One,
		Kind:    model.SetSources,
		Sources: []model.SourceDefaults{{Stream: src.Stream, Filter: src.Filter, IDHeader: src.IDHeader}},
	})
	for number := range simPartitions {
		w.broker.store(w.broker.log(), &nats.Msg{Subject: w.names.InPartition(number, "all"), Data: command}, false)
	}

	config := w.broker.log().config
	config.Metadata["delayer.sources"] = string(encodeJSON([]source.Source{src}))
	config.Sources = []*natsjs.StreamSource{{
		Name:              src.Stream,
		OptStartSeq:       1,
		SubjectTransforms: []natsjs.SubjectTransformConfig{{Source: src.Filter, Destination: w.names.Publish(src.Destination())}},
	}}
	w.broker.update(w.broker.log(), encodeJSON(config))
	w.repeat(2*time.Millisecond, 30*time.Millisecond, func() { w.users.placeOrder(nats.Header{}) })
}

func encodeJSON[T any](value T) []byte {
	data, err := json.Marshal(value)
	must(err)
	return data
}

// useOrigins places an order, and may pay for it a moment before or after.
func (u *users) useOrigins() {
	if u.oneIn(4) {
		u.publishToOrigin("other.a", nats.Header{}, "")
		return
	}
	m := u.placeOrder(u.collidingID())
	if m == nil || u.oneIn(2) {
		return
	}
	u.after(u.upTo(pick(u.world, time.Microsecond, 100*time.Millisecond, time.Second)), func() {
		m.payment = u.publishToOrigin("paid."+m.subject, u.collidingID(), fmt.Sprintf(`{"order":%q}`, m.id))
	})
}

// collidingID returns headers that sometimes have a Nats-Msg-Id which the log has seen.
func (u *users) collidingID() nats.Header {
	if u.oneIn(6) {
		return nats.Header{header.MsgID: {"same"}}
	}
	return nats.Header{}
}

// placeOrder returns nil if the stream is missing just now.
func (u *users) placeOrder(h nats.Header) *sentMessage {
	m := &sentMessage{number: len(u.sent), subject: pick(u.world, sourcedTargets...), due: u.dueSoon()}
	if u.oneIn(4) {
		m.due = m.due.Add(faultsEnd) // Its payment is then in time, even if the sources stall.
	}
	m.id = "m" + strconv.Itoa(m.number)
	h.Set(orderIDHeader, m.id)
	h.Set(header.At, timeText(m.due))
	m.order = u.publishToOrigin("placed."+m.subject, h, strconv.Itoa(m.number))
	if m.order == nil {
		return nil
	}
	u.sent = append(u.sent, m)
	return m
}

func (u *users) publishToOrigin(subject string, h nats.Header, body string) *originMessage {
	origin := u.broker.covering(subject)
	if origin == nil {
		return nil
	}
	clear(origin.ids) // The origin's own duplicate window is short.
	u.broker.store(origin, &nats.Msg{Subject: subject, Header: h, Data: []byte(body)}, false)
	u.broker.wakeCopiers()
	u.inOrigins[body] = &originMessage{stream: origin.config.Name}
	return u.inOrigins[body]
}

// observeSourced notes an entry of the log, if it is a copy or a fetched message.
func (u *users) observeSourced(entry *storedMsg) {
	way := entry.Header.Get(header.StreamSource) + entry.Header.Get(header.Fetched)
	if way == "" {
		return
	}
	m := u.inOrigins[string(entry.Data)]
	u.storedAt[entry.seq] = time.Now()
	if header.Has(entry.Header, header.Fetched) {
		u.ran(situationFetched)
	} else if m.ways != nil {
		u.ran(situationRepeated)
	}
	if m.ways == nil {
		m.firstStored = time.Now()
	}
	if !slices.Contains(m.ways, way) {
		m.ways = append(m.ways, way)
		m.surelyApplied = time.Now()
	}
}

// injectSourceFault causes one fault in the server's sourcing, or in an origin.
func (w *world) injectSourceFault() {
	if w.users.anyAtLevelOne() {
		return // Level 1 keeps no position.
	}
	kind := pick(w, "lost positions", "lost positions", "stalls of a source", "stalls of a source", "changes of the sources",
		"origins restored", "origins created again", "origins purged")
	origin := w.broker.named(pick(w, origins...).Name)
	if origin == nil || kind == "origins restored" && !w.isInLedger(origin) {
		return
	}
	w.counts[kind]++
	w.note("one of the %s, with %s", kind, origin.config.Name)
	switch kind {
	case "lost positions":
		w.broker.losePositions()
	case "stalls of a source":
		if len(w.broker.copiers) > 0 {
			pick(w, w.broker.copiers...).stalledUntil = w.now() + w.upTo(2*time.Second)
		}
	case "changes of the sources":
		if len(w.hosts) > 0 {
			pick(w, w.hosts...).crash()
			w.startHost()
		}
	case "origins restored":
		w.replaceOrigin(origin)
	case "origins created again":
		w.emptyOrigin(origin)
		origin.last = 0
		origin.lastAt = time.Time{}
		w.replaceOrigin(origin)
	case "origins purged":
		w.emptyOrigin(origin)
	}
}

// isInLedger reports whether a keeper has seen a stream. Nothing says whether the backup of one that it has
// not seen has the messages that were taken, or others.
func (w *world) isInLedger(origin *modelStream) bool {
	key := "$KV." + w.names.ControlBucket() + ".sources"
	ledger := w.broker.covering(key).lastOn(key)
	return ledger.seq > 0 && bytes.Contains(ledger.Data, []byte(origin.identity()))
}

func (w *world) emptyOrigin(origin *modelStream) {
	for _, m := range origin.kept {
		w.users.inOrigins[string(m.Data)].removed = true
	}
	origin.kept = nil
}

// replaceOrigin takes a stream away, and a little later puts its messages into a new stream with its name.
func (w *world) replaceOrigin(origin *modelStream) {
	w.broker.streams = slices.DeleteFunc(w.broker.streams, func(s *modelStream) bool { return s == origin })
	w.after(4*w.conditions.serverSkew+w.upTo(time.Second), func() {
		origin.created = time.Now()
		w.broker.streams = append(w.broker.streams, origin)
		w.broker.wakeCopiers()
	})
}

// compareReplays requires that every replay of a partition has the same positions at the same place in the log.
func (w *world) compareReplays() {
	for _, h := range w.hosts {
		for number, p := range h.placements {
			if p == nil || !p.waiting.Load() || p.ended.Load() {
				continue
			}
			head := p.partition.Tracker().Head()
			place, positions := [2]uint64{uint64(number), head.Applied}, fmt.Sprintf("%+v", head.Sources)
			first, isKnown := w.replayed[place]
			if !isKnown {
				w.replayed[place] = replayed{by: p, positions: positions}
			} else if first.by != p {
				w.ran(checkReplaysAgree)
				if first.positions != positions {
					w.fail("P1: two replays of partition %d differ at #%d:\n%s\n%s", number, head.Applied, first.positions, positions)
				}
			}
		}
	}
}

// replayed is what a replay of a partition knew of the sources at one place in the log.
type replayed struct {
	by        *placement
	positions string
}

// taken returns a sourced message as its partition has it.
func (u *users) taken(m *sentMessage) (_ model.Message, isTaken bool) {
	return u.owners[u.names.Partition(m.subject, simPartitions)].Load().partition.Tracker().Get(m.subject, m.id)
}

// missingFromLog returns an order that was not taken, or whose payment was not, though the origin has it.
func (u *users) missingFromLog() *sentMessage {
	for _, m := range u.sent {
		if m.order == nil {
			continue
		}
		_, isTaken := u.taken(m)
		if !isTaken && !m.order.removed || m.payment != nil && m.payment.ways == nil && !m.payment.removed {
			return m
		}
	}
	return nil
}

// auditSources gives each sourced message its place in the log, so that the other checks can judge it like any
// message. It forgets those that their origin lost in time.
func (u *users) auditSources() {
	for number := range u.owners {
		if u.owners[number].Load() == nil {
			u.fail("P1: partition %d has no owner", number)
			return
		}
	}
	if m := u.missingFromLog(); m != nil {
		u.fail("P1: %v, or its payment, was never taken from its source", m)
	}
	u.sent = slices.DeleteFunc(u.sent, func(m *sentMessage) bool {
		if m.order == nil {
			return false
		}
		final, isTaken := u.taken(m)
		m.seq = final.Seq
		m.stored = u.storedAt[m.seq]
		u.auditPayment(m)
		return !isTaken && !m.arrived()
	})
	u.auditTakenOnce()
}

func (u *users) auditPayment(m *sentMessage) {
	// A payment that its origin has lost may be in the log only as a copy that came too late to apply.
	if m.payment == nil || m.payment.removed || m.order.ways == nil {
		return
	}
	switch {
	case m.payment.surelyApplied.Before(m.order.firstStored):
		u.ran(checkHoldWins)
	case u.surelyBefore(m.payment.surelyApplied, m.due):
		u.ran(checkPaymentWins)
	default:
		return
	}
	if m.arrived() {
		u.fail("P3: %v arrived, though its payment was in the log in time", m)
	}
}

// auditTakenOnce counts each partition's messages. A message that applied twice may have replaced itself, and
// then no target sees it twice.
func (u *users) auditTakenOnce() {
	var sent [simPartitions]int
	for _, m := range u.sent {
		sent[u.names.Partition(m.subject, simPartitions)]++
		if m.order != nil {
			u.ran(checkTakenOnce)
		}
	}
	for number := range u.owners {
		had, ended := u.owners[number].Load().partition.Tracker().Counts()
		for _, count := range ended {
			had += int(count)
		}
		if had != sent[number] {
			u.fail("P5: partition %d has had %d messages, and users sent it %d", number, had, sent[number])
		}
	}
}

// partitionedSubject does the work of the log's subject transform.
func (w *world) partitionedSubject(subject string) string {
	target, isEntry := strings.CutPrefix(subject, w.names.Publish(""))
	if !isEntry {
		return subject
	}
	return w.names.InPartition(w.names.Partition(target, simPartitions), "in."+target)
}
