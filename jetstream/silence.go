package jetstream

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/tracker"
)

// Two kinds of publish get no reply: one that reached core subscribers, and one that permissions
// denied. This file tells them apart.

// onMark takes a flight's mark, which comes back behind any "no responders".
func (s *Sender) onMark(id uint64) {
	reconnects := s.conn.Stats().Reconnects
	lastErr := s.conn.LastError()
	s.mu.Lock()
	defer s.mu.Unlock()
	// A mark that went over a newer connection proves nothing about what went over the old one.
	if f := s.flights[id]; f != nil && f.reconnects == reconnects {
		s.marked = append(s.marked, f)
		s.acceptMarked(lastErr)
	}
}

// acceptMarked takes silence for success. A denial reaches its handler on another goroutine and
// can be behind the mark, so while one is on its way the flights are left to onError.
func (s *Sender) acceptMarked(lastErr error) {
	if errors.Is(lastErr, nats.ErrPermissionViolation) && !errors.Is(lastErr, s.lastDenial) {
		return
	}
	for _, f := range s.marked {
		for i, parcel := range f.parcels {
			if !parcel.Route.Acked && !f.doubted {
				s.land(f, i, tracker.Accepted, nil)
			}
		}
	}
	s.marked = nil
}

// noteUnawaited tells of a refusal by a stream that no lookup can find, as one beyond a leaf node's link.
func (s *Sender) noteUnawaited(reply *nats.Msg) {
	if !bytes.HasPrefix(reply.Data, []byte(`{"error":`)) || time.Since(s.toldUnawaited) < time.Minute {
		return
	}
	if _, fault, isAnswer := classifyReply(reply, Route{Acked: true}); isAnswer && fault != nil {
		s.toldUnawaited = time.Now()
		s.logger.Warn("a stream refused a message that may have counted as delivered; if it is in another domain, publish with Delayer-Delivery: stream", "refusal", fault.Text)
	}
}

func (s *Sender) onError(err error) {
	_, quoted, isDenial := strings.Cut(err.Error(), "Publish to ")
	quoted, _ = strconv.QuotedPrefix(quoted)
	subject, _ := strconv.Unquote(quoted)

	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(err, nats.ErrPermissionViolation) {
		s.lastDenial = err
	}
	if isDenial && len(s.byLane[subject]) > 0 {
		s.countDenial(subject)
	} else {
		s.logger.Warn("the connection for deliveries reported an error", "error", err)
	}
	if len(s.marked) > 0 {
		s.acceptMarked(s.conn.LastError())
	}
}

// countDenial notes a denial. It does not say which message it is about, and a reload can change
// permissions in mid-flight. So messages are refused for certain only when there are as many
// denials as messages unanswered. Otherwise they time out as unsure.
func (s *Sender) countDenial(subject string) {
	flights := s.byLane[subject]
	flights[len(flights)-1].denials++
	unexplained := 0
	for _, f := range flights {
		f.doubted = true
		unexplained += f.open - f.denials
	}
	for unexplained == 0 && len(s.byLane[subject]) > 0 {
		s.landAll(s.byLane[subject][0], tracker.Refused, faultDenied)
	}
}
