package transfer

import (
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/codec"
)

// maxLate limits how many messages an export takes from a partition that were stored after the
// export of that partition began.
const maxLate = 2_000_000

var hashSeed = maphash.MakeSeed()

// SeenIDs keeps an ID from appearing twice in the export of one partition. The zero value is ready
// to use. One goroutine passes it the partition's pages, in order.
//
// An export has to read on to the current end of the partition. Otherwise it would miss a message
// that is replaced before the export reaches it. So if a message is replaced after the export has
// passed it, the export meets its ID a second time.
type SeenIDs struct {
	// start is the partition's position in the log when the first page was read. The pending
	// messages up to that position all have different IDs, so they need no check.
	start uint64
	// early has the hashes of the IDs up to start, in a slice because that takes the least memory.
	early []uint64
	// late has the hashes of the IDs after start. It is nil until the first of them arrives.
	late map[uint64]bool
}

// DropRepeats removes from a page the messages whose IDs have already been seen.
func (s *SeenIDs) DropRepeats(page *codec.ExportPage) error {
	if s.start == 0 {
		s.start = page.Position
	}
	kept := 0
	for i, message := range page.Messages {
		hash := hashOfName(message.Subject, message.PortableID())
		if message.Seq <= s.start {
			s.early = append(s.early, hash)
		} else {
			isNew := s.addLate(hash)
			if !isNew {
				continue
			}
		}
		page.Messages[kept] = message
		page.Bodies[kept] = page.Bodies[i]
		kept++
	}
	page.Messages = page.Messages[:kept]
	page.Bodies = page.Bodies[:kept]

	if len(s.late) > maxLate {
		return fmt.Errorf("%d new messages arrived in one partition while it was being exported, "+
			"so the export may never end; write to a faster output, or select fewer messages", maxLate)
	}
	return nil
}

// addLate remembers the hash of an ID after start, and reports whether it is new.
func (s *SeenIDs) addLate(hash uint64) bool {
	if s.late == nil {
		// Messages come in the order of their sequences, so early is now complete.
		slices.Sort(s.early)
		s.late = map[uint64]bool{}
	}
	if _, isEarly := slices.BinarySearch(s.early, hash); isEarly || s.late[hash] {
		return false
	}
	s.late[hash] = true
	return true
}
