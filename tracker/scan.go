package tracker

// scanChunks is how many chunks one step of a scan may look into.
const scanChunks = 4

// scan goes through the pending messages a short step at a time, so that a question about millions
// makes none of them late. The tracker may change between the steps. Each message that stays is seen once.
type scan struct{ from uint64 }

// step passes over the chunks for which skip, given a time that nothing in them is due before, reports true.
func (s *scan) step(t *Partition, skip func(minDue int64, firstSeq uint64) bool, visit func(*chunk, *slot)) (done bool) {
	var deadLane uint32
	if l := t.queue.lanes.m[DeadLane]; l != nil {
		deadLane = l.id
	}
	budget := scanChunks
	for _, c := range t.table.chunks[t.table.chunkAt(s.from):] {
		if skip(c.minDue, c.slots[0].seq) {
			continue
		}
		if budget--; budget < 0 {
			s.from = c.slots[0].seq
			return false
		}
		c.minDue = Never
		for i := range c.slots {
			if slot := &c.slots[i]; slot.lane != 0 {
				if c.minDue = min(c.minDue, slot.due); slot.lane != deadLane && slot.seq >= s.from {
					visit(c, slot)
				}
			}
		}
	}
	return true
}
