package jetstream

import (
	"bytes"
	"errors"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
)

const (
	// One scan reads at most this many messages, and at most this many bytes.
	maxScanMessages = 10_000
	maxScanBytes    = 64 << 20

	// firstSpan is how many sequences a scan covers at each end in its first pass. Each further pass
	// covers twice as many.
	firstSpan = 64
)

var errScanTooLong = errors.New("there is too much to read")

// scanner looks through a stream for messages with certain values of Nats-Msg-Id. It gets one
// message at a time and uses no consumer, so it works under every retention policy and disturbs no
// consumer.
//
// Call newScanner, then scan once, then read found. One goroutine owns it.
type scanner struct {
	// filter matches the stored subjects of the messages that are sought.
	filter string
	get    func(follow.Query) (follow.StoredMessage, error)

	// An ID moves from missing to found when a message with that ID is read.
	missing map[string]bool
	found   map[string]bool

	messagesRead int
	bytesRead    int
}

func newScanner(filter string, ids []string, get func(follow.Query) (follow.StoredMessage, error)) *scanner {
	s := &scanner{filter: filter, get: get, missing: map[string]bool{}, found: map[string]bool{}}
	for _, id := range ids {
		s.missing[id] = true
	}
	return s
}

// scan reads the messages that were stored between two times, until it has found every ID. firstSeq
// is the stream's first sequence. It returns errScanTooLong if it reaches its limits first.
//
// It works inwards from both ends of the range. A message that was sent on time is near the start of
// the range, and a message that was sent from a backlog is near the end.
func (s *scanner) scan(firstSeq uint64, from, to time.Time) error {
	last, err := s.read(follow.Query{LastOn: s.filter})
	if err != nil {
		return err
	}
	if last.Seq == 0 || last.Time.Before(from) {
		return nil
	}

	// The sequences that remain to be read are those from low up to, but not including, high.
	low, err := s.seqAt(from, max(firstSeq, 1), last.Seq)
	if err != nil {
		return err
	}
	high := last.Seq
	if last.Time.After(to) {
		high, err = s.seqAt(to, low, high)
		if err != nil {
			return err
		}
	}

	for span := uint64(firstSpan); low < high && len(s.missing) > 0; span *= 2 {
		low, err = s.readRange(low, min(low+span, high))
		if err != nil {
			return err
		}
		if low >= high {
			break
		}
		start := high - min(span, high-low)
		if _, err := s.readRange(start, high); err != nil {
			return err
		}
		high = start
	}
	return nil
}

// seqAt does a binary search between low and high. It returns the first sequence from which on no
// matching message is older than the given time, or high if there is no such sequence.
func (s *scanner) seqAt(at time.Time, low, high uint64) (uint64, error) {
	return s.seqAfter(func(msg follow.StoredMessage) bool { return msg.Time.Before(at) }, low, high)
}

// seqAfter does a binary search between low and high, for the sequence after the last matching message
// that meets a condition. It returns low if it finds no such message.
func (s *scanner) seqAfter(condition func(follow.StoredMessage) bool, low, high uint64) (uint64, error) {
	for low < high && !s.foundAll() {
		middle := low + (high-low)/2
		msg, err := s.read(follow.Query{NextOn: s.filter, Seq: middle})
		if err != nil {
			return 0, err
		}
		if msg.Seq != 0 && condition(msg) {
			low = min(msg.Seq+1, high)
		} else {
			high = middle
		}
	}
	return low, nil
}

// foundAll reports whether IDs were sought, and none is missing any more.
func (s *scanner) foundAll() bool { return len(s.found) > 0 && len(s.missing) == 0 }

// readRange reads the matching messages from the sequence next up to, but not including, end. It
// returns the first sequence that it has not covered, which can be beyond end.
func (s *scanner) readRange(next, end uint64) (uint64, error) {
	for next < end && len(s.missing) > 0 {
		msg, err := s.read(follow.Query{NextOn: s.filter, Seq: next})
		if err != nil || msg.Seq == 0 {
			return end, err
		}
		next = msg.Seq + 1
	}
	return next, nil
}

// read gets one message, counts it against the limits, and checks whether it is one of those sought.
func (s *scanner) read(query follow.Query) (follow.StoredMessage, error) {
	if s.messagesRead >= maxScanMessages || s.bytesRead >= maxScanBytes {
		return follow.StoredMessage{}, errScanTooLong
	}
	msg, err := s.get(query)
	s.messagesRead++
	s.bytesRead += len(msg.Headers) + len(msg.Data)
	if id := headerOf(msg.Headers, natsjs.MsgIDHeader); s.missing[id] {
		s.found[id] = true
		delete(s.missing, id)
	}
	return msg, err
}

// uncount takes a message that was read off the limits.
func (s *scanner) uncount(msg follow.StoredMessage) {
	s.messagesRead--
	s.bytesRead -= len(msg.Headers) + len(msg.Data)
}

// headerOf returns the value of a header in stored headers, or "". It works even if other headers are
// malformed.
func headerOf(headers []byte, name string) string {
	_, rest, _ := bytes.Cut(headers, []byte("\r\n"+name+":"))
	value, _, _ := bytes.Cut(rest, []byte("\r\n"))
	return string(bytes.TrimSpace(value))
}
