package sourcing_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/source"
)

// numberHeader has a message's place in users.messages.
const numberHeader = "Number"

// users place and pay orders, and know what the manual promises for each message. They know nothing of readings.
type users struct {
	messages []*message
	unpaid   []*message
	// sources are those in force. changed has the streams whose sources have changed since the first were set.
	sources []source.Source
	changed map[string]bool
	// winding has the sources that are still read, which a source is for a moment after it is removed.
	winding []source.Source
	// missed sums, for each stream, all that its sources have counted. lastMissed is what they show now.
	missed, lastMissed map[string]uint64
}

// message is a message that was published to an origin.
type message struct {
	streams.OriginMessage
	number  int
	stream  string
	orderID string
	// payment is set in a message that places an order which is paid.
	payment *message

	// allowed is set if some source may take the message, and owed if one must.
	allowed, owed bool
	// shown is set once a ledger was stored by a keeper that knew of the message's sequence. A message that
	// comes and goes with its stream, between two rounds, leaves no trace.
	shown bool
	// amongHoles is set if the message's stream had holes when a source began with its first message. If the
	// message is then removed, that cannot be told from one of the holes.
	amongHoles bool
	// lostAtLevelOne is set if the log dropped the message before the upgrade.
	lostAtLevelOne bool
	// removed is set once the origin has lost the message, and removedUnread if no copy had applied by then.
	removed, removedUnread bool
	// applied is the entry with which the message applied.
	applied *model.Entry
}

func (m *message) String() string {
	return fmt.Sprintf("message %d (%s #%d, %s)", m.number, m.stream, m.Seq, m.Subject)
}

func (m *message) isPayment() bool { return strings.HasPrefix(m.Subject, "paid.") }

func (m *message) onRemoved() {
	m.removed = true
	m.removedUnread = m.removedUnread || m.applied == nil || m.applied.Sourced.Fetched
}

// isOutstanding reports whether the message had to be taken, and was not.
func (m *message) isOutstanding() bool { return m.owed && m.applied == nil && !m.lostAtLevelOne }

// createOrigins gives each source a stream of its own, or one that it shares with other subjects.
func (w *world) createOrigins() {
	w.users = users{changed: map[string]bool{}, missed: map[string]uint64{}}
	layout := pick(w,
		[][]string{{"placed.>"}, {"paid.>"}},
		[][]string{{"placed.>", "other.>"}, {"paid.>"}},
		[][]string{{"placed.>", "paid.>", "other.>"}})
	for i, subjects := range layout {
		o := &origin{world: w, name: []string{"ORDERS", "PAYMENTS"}[i], subjects: subjects}
		o.create(backup{})
		w.origins = append(w.origins, o)
	}
}

// randomSources returns sources whose filters overlap those of other calls in every way.
func (w *world) randomSources() []source.Source {
	var sources []source.Source
	target := pick(w, "due", "due", "due", "late")
	for _, rest := range pick(w, nil, []string{">"}, []string{">"}, []string{"eu.*"}, []string{"*.a"}, []string{"eu.*", "us.*"}) {
		sources = append(sources, source.Source{
			Stream:    w.origins[0].name,
			Filter:    "placed." + rest,
			Target:    target + "." + rest,
			Delay:     time.Hour,
			IDHeader:  "Order-Id",
			FromFirst: w.oneIn(3),
		})
	}
	if w.oneIn(6) {
		return sources
	}
	return append(sources, source.Source{
		Stream:  w.origins[len(w.origins)-1].name,
		Filter:  "paid.>",
		Target:  target + ".>",
		IDField: "order.id",
		Cancel:  true,
		Hold:    time.Hour,
	})
}

func (w *world) publish() {
	u := &w.users
	for range pick(w, 1, 1, 1, 1, 1, 8) {
		rest := pick(w, "eu.", "us.") + pick(w, "a", "b")
		switch {
		case w.oneIn(4):
			w.publishOn("other."+rest, "")
		case w.oneIn(3) && len(u.unpaid) > 0:
			order := u.unpaid[len(u.unpaid)-1]
			u.unpaid = u.unpaid[:len(u.unpaid)-1]
			order.payment = w.publishOn("paid"+strings.TrimPrefix(order.Subject, "placed"), order.orderID)
		default:
			if order := w.publishOn("placed."+rest, w.newName("order")); order != nil {
				u.unpaid = append(u.unpaid, order)
			}
		}
	}
}

// publishOn returns nil if no stream takes the subject.
func (w *world) publishOn(subject, orderID string) *message {
	i := slices.IndexFunc(w.origins, func(o *origin) bool { return names.MatchAny(o.subjects, subject) })
	if i < 0 || w.origins[i].identity == "" || w.now < w.origins[i].downUntil {
		return nil
	}
	m := &message{number: len(w.users.messages), stream: w.origins[i].name, orderID: orderID}
	m.Subject = subject
	m.Header = nats.Header{numberHeader: {strconv.Itoa(m.number)}}
	if !m.isPayment() {
		m.Header.Set("Order-Id", orderID)
	}
	if w.oneIn(w.conditions.collideOneIn) {
		m.Header.Set(header.MsgID, pick(w, "x", "y", orderID))
	}
	m.HeaderBytes = headerBytes(m.Header)

	// The smaller size is close to what fits in the log together with the header that the server adds to a copy.
	padding := 0
	if w.oneIn(w.conditions.largeOneIn) {
		padding = pick(w, maxMessageBytes, maxMessageBytes-m.HeaderBytes-90)
	}
	m.Data = fmt.Appendf(nil, `{"order":{"id":%q}}%*s`, orderID, padding, "")

	m.owed = w.sourceOf(m, w.users.sources) != nil
	m.allowed = m.owed || w.sourceOf(m, w.users.winding) != nil
	w.users.messages = append(w.users.messages, m)
	w.origins[i].store(m)
	return m
}

func (*world) sourceOf(m *message, sources []source.Source) *source.Source {
	for i, src := range sources {
		if src.Stream == m.stream && names.Match(src.Filter, m.Subject) {
			return &sources[i]
		}
	}
	return nil
}

// onSourcesSet works out what new sources owe. The messages from knownAtChoice on were published while the
// sources were being set, so a source that starts with new messages may take them or not.
func (w *world) onSourcesSet(sources []source.Source, knownAtChoice int) {
	u := &w.users
	w.note("the sources are %v", source.Texts(sources))
	isNew := func(src source.Source, others []source.Source) bool {
		return !slices.ContainsFunc(others, func(other source.Source) bool { return other.String() == src.String() })
	}
	for _, m := range u.messages {
		switch src := w.sourceOf(m, sources); {
		case src == nil:
			m.owed = false
		case !isNew(*src, u.sources):
		case src.FromFirst:
			m.allowed = true
			m.owed = m.owed || !m.removed
			m.amongHoles = w.origin(m.stream).state().HasHoles
		case m.number >= knownAtChoice:
			m.allowed = true
		}
	}
	for _, src := range u.sources {
		if isNew(src, sources) || slices.ContainsFunc(sources, func(added source.Source) bool { return isNew(added, u.sources) }) {
			u.changed[src.Stream] = true
		}
	}
	u.sources = sources
}

// onLedgerStored reads from the ledger which sources there are, their counts, and which streams it knows.
func (w *world) onLedgerStored(shown map[string][]*message, knownAtChoice int) {
	var ledger struct {
		Sources []struct {
			source.Source
			Missed uint64 `json:"missed"`
		} `json:"sources"`
		Readings []struct {
			Source source.Source `json:"source"`
		} `json:"readings"`
		Origins []struct {
			Stream   string `json:"stream"`
			Identity string `json:"identity"`
		} `json:"origins"`
	}
	must(json.Unmarshal(w.ledger.data, &ledger))
	var sources []source.Source
	missed := map[string]uint64{}
	for _, src := range ledger.Sources {
		sources = append(sources, src.Source)
		missed[src.Stream] += src.Missed
	}

	u := &w.users
	for stream, count := range missed {
		u.missed[stream] += count - min(count, u.lastMissed[stream])
	}
	if !slices.Equal(sources, u.sources) {
		w.onSourcesSet(sources, knownAtChoice)
	}
	u.lastMissed = missed
	u.winding = nil
	for _, reading := range ledger.Readings {
		u.winding = append(u.winding, reading.Source)
	}
	for _, known := range ledger.Origins {
		w.origin(known.Stream).knownIdentity = known.Identity
		for _, m := range shown[known.Identity] {
			m.shown = true
		}
	}
}
