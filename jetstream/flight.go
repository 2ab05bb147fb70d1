package jetstream

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/tracker"
)

const (
	// ackTimeout is how long a stream may be silent before what it was sent counts as unsure.
	ackTimeout    = 5 * time.Second
	sweepInterval = 250 * time.Millisecond
)

// flight is one call of Send, until each of its messages has an outcome. Sender.mu guards it.
type flight struct {
	id      uint64
	parcels []Parcel
	lane    string
	settles []tracker.Settle // Seq is zero until that message has landed
	open    int
	done    func([]tracker.Settle)

	reconnects uint64
	denials    int
	doubted    bool // a denial came for its subject
	heard      time.Time
}

// progress is a stream's latest answer.
type progress struct {
	flight uint64
	at     time.Time
}

func (s *Sender) takeOff(lane string, parcels []Parcel, done func([]tracker.Settle)) *flight {
	f := &flight{
		lane: lane, parcels: parcels, settles: make([]tracker.Settle, len(parcels)), open: len(parcels), done: done,
		reconnects: s.conn.Stats().Reconnects, heard: time.Now(),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID++
	f.id = s.lastID
	s.flights[f.id] = f
	s.byLane[lane] = append(s.byLane[lane], f)
	if !s.sweeping {
		s.sweeping = true
		s.sweeper.Reset(sweepInterval)
	}
	return f
}

// land gives one message its outcome, unless it has one.
func (s *Sender) land(f *flight, i int, outcome tracker.Outcome, fault *tracker.Fault) {
	if f.open == 0 || f.settles[i].Seq != 0 {
		return
	}
	f.settles[i] = tracker.Settle{Seq: f.parcels[i].Seq, Outcome: outcome, Fault: fault}
	if f.open--; f.open == 0 {
		delete(s.flights, f.id)
		if s.byLane[f.lane] = slices.DeleteFunc(s.byLane[f.lane], func(other *flight) bool { return other == f }); len(s.byLane[f.lane]) == 0 {
			delete(s.byLane, f.lane)
		}
		f.done(f.settles)
	}
}

func (s *Sender) landAll(f *flight, outcome tracker.Outcome, fault *tracker.Fault) {
	for i := range f.parcels {
		s.land(f, i, outcome, fault)
	}
}

// onReply takes what comes to <inbox>.<flight>-<index>. With no index it is the flight's mark.
func (s *Sender) onReply(msg *nats.Msg) {
	flightID, index, _ := strings.Cut(msg.Subject[len(s.inbox):], "-")
	id, _ := strconv.ParseUint(flightID, 36, 64)
	i, err := strconv.ParseUint(index, 36, 31)
	if index == "" {
		s.onMark(id)
		return
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.flights[id]
	if f == nil || err != nil || int(i) >= len(f.parcels) {
		s.noteUnawaited(msg)
		return
	}
	route := f.parcels[i].Route
	if !route.Acked {
		s.noteUnawaited(msg)
	}
	if outcome, fault, isAnswer := classifyReply(msg, route); isAnswer {
		f.heard = time.Now()
		s.progress[route.Stream] = progress{flight: id, at: f.heard}
		s.land(f, int(i), outcome, fault)
	}
}

func (s *Sender) onDisconnect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.flights {
		s.landAll(f, tracker.Unsure, faultDisconnected)
	}
}

// sweep gives up on silent flights. A stream that is still answering earlier ones is only slow.
func (s *Sender) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.flights {
		if p := s.progress[f.parcels[0].Route.Stream]; p.flight <= f.id && p.at.After(f.heard) {
			f.heard = p.at
		}
		if time.Since(f.heard) > ackTimeout {
			s.landAll(f, tracker.Unsure, faultSilent)
		}
	}
	clear(s.progress)
	if s.sweeping = len(s.flights) > 0; s.sweeping {
		s.sweeper.Reset(sweepInterval)
	}
}
