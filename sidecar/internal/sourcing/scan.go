package sourcing

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/reading"
)

// scanner goes through the log, and works out which copies each partition has accepted. It repeats the rule
// of tracker/sources.go.
type scanner struct {
	*round
	readings []scannedReading
	// gaps counts the gaps of all readings.
	gaps int
	// copied has the sequences that were accepted, for each origin that has several readings.
	copied map[string][]uint64
}

// scannedReading is a reading, with what is needed for each of its copies.
type scannedReading struct {
	*pass
	name     model.ReadingName
	defaults model.SourceDefaults
	origin   *origin
	// hasSibling is set if the origin has another reading.
	hasSibling bool
}

// scan reads the log from the ledger's place on. For each origin that has several readings, it returns the
// sequences that they had copies of.
func (r *round) scan(ctx context.Context) (copied map[string][]streams.Range, _ error) {
	if r.hasReadLog() || !r.hasRoomForGaps() {
		return nil, nil
	}
	s := &scanner{round: r, gaps: r.countGaps(), copied: map[string][]uint64{}}
	for _, p := range r.Readings {
		isSibling := func(other *pass) bool { return other != p && other.Source.Stream == p.Source.Stream }
		s.readings = append(s.readings, scannedReading{
			pass:       p,
			name:       p.copying(r.Names).Name(p.Identity),
			defaults:   p.defaults(),
			origin:     r.origin(p.Source.Stream),
			hasSibling: slices.ContainsFunc(r.Readings, isSibling),
		})
	}
	if err := r.Log.ReadLog(ctx, r.LogSeq, min(r.log.LastSeq, r.LogSeq+r.Limits.Scan), s.read); err != nil {
		return nil, err
	}

	copied = map[string][]streams.Range{}
	for stream, seqs := range s.copied {
		slices.Sort(seqs)
		copied[stream] = rangesOf(slices.Compact(seqs))
	}
	return copied, nil
}

// scanAgain reads what the log has stored since the round began.
func (r *round) scanAgain(ctx context.Context) error {
	log, err := r.Log.State(ctx)
	if err != nil {
		return err
	}
	r.log.LastSeq = log.LastSeq
	r.log.LastTime = log.LastTime
	_, err = r.scan(ctx)
	return err
}

// read takes the next message of the log, and reports whether to go on.
func (s *scanner) read(m *streams.LogHeaders) bool {
	if m.Seq != s.LogSeq+1 {
		s.skipToEnd(false)
		return false
	}
	s.LogSeq = m.Seq
	s.LogTime = m.Time

	entry := s.parseEntry(m)
	if entry.isCopy {
		s.readCopy(m, &entry.copied)
	} else if entry.version > 0 && entry.version > s.Reached[m.Partition] {
		s.Reached[m.Partition] = entry.version
		for _, p := range s.Readings {
			p.applyBoundary(m)
		}
	}
	return s.gaps < s.Limits.Gaps
}

// scannedEntry is a copy, an announcement of the readings, or neither.
type scannedEntry struct {
	isCopy bool
	copied reading.Copy
	// version is set in an announcement.
	version uint64
}

func (r *round) parseEntry(m *streams.LogHeaders) (entry scannedEntry) {
	if m.Partition < 0 || m.Partition >= r.Partitions {
		return entry
	}
	entry.copied, entry.isCopy = reading.CopyOf(m.Header)
	if m.Target == "" {
		entry.version, _ = strconv.ParseUint(m.Header.Get(header.Readings), 10, 64) // Other entries have no version.
	}
	return entry
}

// applyBoundary raises a partition's mark as an announcement does.
func (p *pass) applyBoundary(announcement *streams.LogHeaders) {
	for _, value := range announcement.Header[header.Boundary] {
		if number, isOwn := strings.CutPrefix(value, p.Token+" "); isOwn {
			boundary, _ := strconv.ParseUint(number, 10, 64)
			p.raiseMark(announcement.Partition, boundary)
		}
	}
}

// raiseMark reports whether a sequence is above a partition's mark, which it then becomes.
func (p *pass) raiseMark(partition int, seq uint64) bool {
	if seq <= p.Marks[partition] {
		return false
	}
	p.Marks[partition] = seq
	return true
}

func (s *scanner) readCopy(m *streams.LogHeaders, copied *reading.Copy) {
	for i := range s.readings {
		p := &s.readings[i]
		if !copied.IsOf(&p.name) || !p.raiseMark(m.Partition, copied.Seq) {
			continue
		}
		p.origin.TakenAt = m.Time
		if copied.Seq > p.LastCopy.Seq {
			p.notePause(sighting{Seq: copied.Seq, Time: m.Time})
			p.LastCopy = sighting{Seq: copied.Seq, Time: m.Time}
		}
		s.gaps -= len(p.Gaps)
		p.accept(copied.Seq)
		s.gaps += len(p.Gaps)

		if p.hasSibling && p.Identity == p.origin.Identity && p.Rewritten == nil {
			s.copied[p.name.Stream] = append(s.copied[p.name.Stream], copied.Seq)
		}
		if reading.Loops(m.Header, &p.defaults) {
			s.notify(s.heir(p.pass), noticeLoop, "its deliveries come back to it in a loop, and are dead-lettered as "+
				"source_loop; change the route, mapping or republish that leads into its filter")
		}
		return
	}
}

// accept notes that a partition has accepted the copy of a message.
func (p *pass) accept(seq uint64) {
	if seq > p.High {
		p.raiseHigh(seq - 1)
		p.High = seq
	} else if contains(p.Gaps, seq) {
		p.Gaps = without(p.Gaps, []streams.Range{{First: seq, Last: seq}})
	}
}

func (l *ledger) countGaps() int {
	gaps := 0
	for _, p := range l.Readings {
		gaps += len(p.Gaps)
	}
	return gaps
}

func (r *round) hasRoomForGaps() bool { return r.countGaps() < r.Limits.Gaps }
