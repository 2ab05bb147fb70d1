package jetstream

import (
	"bytes"
	"errors"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
)

const (
	// What one search reads at most.
	maxScanMessages = 10_000
	maxScanBytes    = 64 << 20
	firstSpan       = 64
)

var errScanTooLong = errors.New("there is too much to read")

// scan reads a stream one message at a time, which every retention allows and no consumer notices.
type scan struct {
	filter        string
	get           func(follow.Which) (follow.Gotten, error)
	sought, found map[string]bool
	reads, bytes  int
}

func newScan(filter string, ids []string, get func(follow.Which) (follow.Gotten, error)) *scan {
	s := &scan{filter: filter, get: get, sought: map[string]bool{}, found: map[string]bool{}}
	for _, id := range ids {
		s.sought[id] = true
	}
	return s
}

// run reads what was stored between two times, until it has found all. It works inwards from both
// ends: a message that left on time is near the first, and one of a backlog near the last.
func (s *scan) run(firstSeq uint64, from, to time.Time) error {
	last, err := s.read(follow.Which{LastOn: s.filter})
	if err != nil || last.Seq == 0 || last.Time.Before(from) {
		return err
	}
	low, err := s.bisect(max(firstSeq, 1), last.Seq, from)
	high := last.Seq
	if err == nil && last.Time.After(to) {
		high, err = s.bisect(low, high, to)
	}
	for span := uint64(firstSpan); err == nil && low < high && len(s.sought) > 0; span *= 2 {
		if low, err = s.readRange(low, min(low+span, high)); err == nil && low < high {
			start := high - min(span, high-low)
			_, err = s.readRange(start, high)
			high = start
		}
	}
	return err
}

// bisect returns the first sequence from which no message is older than a time, or high.
func (s *scan) bisect(low, high uint64, at time.Time) (uint64, error) {
	for low < high && len(s.sought) > 0 {
		middle := low + (high-low)/2
		got, err := s.read(follow.Which{NextOn: s.filter, Seq: middle})
		switch {
		case err != nil:
			return 0, err
		case got.Seq == 0 || !got.Time.Before(at):
			high = middle
		default:
			low = min(got.Seq+1, high)
		}
	}
	return low, nil
}

// readRange returns the first sequence that it has not covered.
func (s *scan) readRange(next, end uint64) (uint64, error) {
	for next < end && len(s.sought) > 0 {
		got, err := s.read(follow.Which{NextOn: s.filter, Seq: next})
		if err != nil || got.Seq == 0 {
			return end, err
		}
		next = got.Seq + 1
	}
	return next, nil
}

func (s *scan) read(which follow.Which) (follow.Gotten, error) {
	if s.reads >= maxScanMessages || s.bytes >= maxScanBytes {
		return follow.Gotten{}, errScanTooLong
	}
	got, err := s.get(which)
	s.reads, s.bytes = s.reads+1, s.bytes+len(got.Headers)+len(got.Data)
	if id := msgIDOf(got.Headers); s.sought[id] {
		s.found[id] = true
		delete(s.sought, id)
	}
	return got, err
}

// msgIDOf reads stored headers, of which the others need not be readable.
func msgIDOf(headers []byte) string {
	_, rest, _ := bytes.Cut(headers, []byte("\r\n"+natsjs.MsgIDHeader+":"))
	id, _, _ := bytes.Cut(rest, []byte("\r\n"))
	return string(bytes.TrimSpace(id))
}
