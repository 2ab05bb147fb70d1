package transfer

import (
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/codec"
)

// maxLate bounds how many messages an export takes that came to a partition after it had begun there.
const maxLate = 2_000_000

var seed = maphash.MakeSeed()

// Seen has a hash of each ID that one partition's export has. The export reads on to the partition's
// very end, or it would miss an ID that is published again before it gets there. So it can meet one twice.
type Seen struct {
	// start is where the partition was at the first page. No two messages up to there share an ID.
	start uint64
	early []uint64
	late  map[uint64]bool
}

// DropRepeats takes the partition's pages in order, and removes the messages whose IDs were in an earlier one.
func (s *Seen) DropRepeats(page *codec.Exported) error {
	if s.start == 0 {
		s.start = page.Position
	}
	kept := 0
	for i, m := range page.Messages {
		hash := maphash.Comparable(seed, [2]string{m.Subject, m.PortableID()})
		if m.Seq <= s.start {
			s.early = append(s.early, hash)
		} else if s.isRepeat(hash) {
			continue
		}
		page.Messages[kept], page.Bodies[kept] = m, page.Bodies[i]
		kept++
	}
	if page.Messages, page.Bodies = page.Messages[:kept], page.Bodies[:kept]; len(s.late) > maxLate {
		return fmt.Errorf("%d messages have come to one partition while it was read, so it may never end; write to a faster output, or select fewer", maxLate)
	}
	return nil
}

func (s *Seen) isRepeat(hash uint64) bool {
	if s.late == nil {
		slices.Sort(s.early)
		s.late = map[uint64]bool{}
	}
	if _, found := slices.BinarySearch(s.early, hash); found || s.late[hash] {
		return true
	}
	s.late[hash] = true
	return false
}
