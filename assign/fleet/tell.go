package fleet

import "slices"

// told is what a member has last said, so that it says each thing once.
type told struct {
	joined           bool
	indexes, steady  []int
	waiting, trouble string
}

func (m *Member) tellTrouble(err error) {
	if text := err.Error(); text != m.told.trouble && m.store.js.Conn().IsConnected() {
		m.told.trouble = text
		m.logger.Warn("the assignment cannot be read or changed, so no partition moves; trying again", "error", err)
	}
}

func (m *Member) tell(p *Plan) {
	seat, seed, told := p.Seat(m.id), m.config.Seed, &m.told
	if told.trouble = ""; seat == nil || seat.Leaving {
		told.steady = nil
		return
	}
	if !told.joined && (seed.Count != 0 && seed.Count != p.Count || seed.Mapping != "" && seed.Mapping != p.Mapping) {
		m.logger.Info("the stored count and mapping apply, not this instance's; \"delayer assign scale\" changes them", "count", p.Count, "mapping", p.Mapping)
	}
	if told.joined = true; !slices.Equal(seat.Holds, told.indexes) && len(seat.Holds) > 0 {
		m.logger.Info("holding", "index", Ranges(seat.Holds), "count", p.Count)
	}
	waiting := p.Waiting(m.id)
	if waiting != "" && waiting != told.waiting {
		m.logger.Info("standing by", "because", waiting)
	}
	told.indexes, told.waiting = seat.Holds, waiting

	share := p.Share(m.id)
	if slices.ContainsFunc(p.Slots, func(s Slot) bool { return (s.Next == m.id || s.Owner == m.id) && !s.arrived() }) {
		share = nil
	}
	if len(share) > 0 && !slices.Equal(share, told.steady) {
		m.config.OnSteady(share)
	}
	told.steady = share
}
