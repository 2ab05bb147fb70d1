package fleet

import "slices"

// settle works out all that follows from who is there and what each wants. A second call changes nothing.
func (p *Plan) settle() {
	for freed := true; freed; {
		p.seat()
		freed = p.recount()
	}
	p.remap()
	p.direct()
}

// seat gives out the free indexes. Nobody loses one to a newcomer.
func (p *Plan) seat() {
	forNumbered, forOthers := len(p.Slots), len(p.Slots)
	if p.Fixed {
		forNumbered, forOthers = p.Given, p.Given
	} else if p.Given > 0 {
		forNumbered = p.Count
	}
	for i := range p.Seats {
		seat := &p.Seats[i]
		seat.Holds = slices.DeleteFunc(seat.Holds, func(index int) bool { return seat.Leaving || index >= forOthers })
	}
	for i := range p.Seats {
		seat := &p.Seats[i]
		for _, index := range seat.Wants {
			if !seat.Leaving && index < forNumbered && p.holder(index) == nil {
				seat.Holds = append(seat.Holds, index)
			}
		}
		slices.Sort(seat.Holds)
	}
	free := p.free(forOthers)
	for i := range p.Seats {
		if seat := &p.Seats[i]; len(free) > 0 && !seat.Leaving && len(seat.Wants)+len(seat.Holds) == 0 {
			seat.Holds, free = []int{free[0]}, free[1:]
		}
	}
}

// recount has the count follow the highest index that is held. An instance that took just any index
// moves down into a gap, with its partitions. With nobody there, the count stays for the next start.
func (p *Plan) recount() (freed bool) {
	if p.Fixed {
		p.Count = p.Given
		return false
	}
	for top := len(p.Slots) - 1; top >= 0; top-- {
		seat := p.holder(top)
		if seat == nil {
			continue
		}
		gaps := p.free(top)
		if top < p.Given || len(seat.Wants) > 0 || len(gaps) == 0 {
			p.Count = max(p.Given, top+1)
			break
		}
		seat.Holds, freed = []int{gaps[0]}, true
		for i := range p.Slots {
			switch slot := &p.Slots[i]; slot.Index {
			case top:
				slot.Index = gaps[0]
			case gaps[0]:
				slot.Index = top
			}
		}
	}
	return freed
}

func (p *Plan) remap() {
	indexes := make([]int, len(p.Slots))
	for i, slot := range p.Slots {
		indexes[i] = slot.Index
	}
	if p.Mapping == ModuloMapping {
		indexes = Modulo(len(indexes), p.Count)
	} else {
		indexes = Sticky(indexes, p.Count)
	}
	for i, index := range indexes {
		p.Slots[i].Index = index
	}
}

// direct sends each partition to the holder of its index, and has those of vacant indexes adopted.
func (p *Plan) direct() {
	adopters := p.adopters()
	load := make([]int, len(adopters))
	var orphans []*Slot
	var current []int
	for i := range p.Slots {
		slot := &p.Slots[i]
		if p.Seat(slot.Owner) == nil {
			slot.Owner, slot.Working = "", false
		}
		if holder := p.holder(slot.Index); holder != nil {
			slot.sendTo(holder.ID)
			load[slices.Index(adopters, holder.ID)]++
		} else if len(adopters) == 0 {
			slot.sendTo("")
		} else {
			orphans, current = append(orphans, slot), append(current, slices.Index(adopters, slot.Next))
		}
	}
	for i, adopter := range spread(current, load) {
		orphans[i].sendTo(adopters[adopter])
	}
}

// adopters are the instances that hold an index or, so that nothing waits, those that stand by if none does.
func (p *Plan) adopters() []string {
	var holding, waiting []string
	for _, seat := range p.Seats {
		if len(seat.Holds) > 0 {
			holding = append(holding, seat.ID)
		} else if !seat.Leaving {
			waiting = append(waiting, seat.ID)
		}
	}
	if holding == nil {
		return waiting
	}
	return holding
}

func (s *Slot) sendTo(id string) {
	if s.Next != id {
		s.Next, s.Warm = id, false
	}
}

func (p *Plan) sameSeating(other *Plan) bool {
	return p.Count == other.Count && p.Given == other.Given && p.Fixed == other.Fixed && p.Mapping == other.Mapping &&
		slices.EqualFunc(p.Seats, other.Seats, func(a, b Seat) bool { return a.ID == b.ID && slices.Equal(a.Holds, b.Holds) })
}
