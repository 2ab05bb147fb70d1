package fleet

import (
	"fmt"
	"slices"
)

// Limits of a plan.
const (
	MaxPartitions = 256
	maxSeats      = 512
)

// Plan is the stored state of one fleet.
type Plan struct {
	Format int `json:"format"`
	// Version counts the changes of the count, the mapping and who holds which index.
	Version uint64 `json:"version"`
	// Group is empty for the sidecars. Stream and Subject are what a consumer group reads.
	Group   string `json:"group,omitempty"`
	Stream  string `json:"stream,omitempty"`
	Subject string `json:"subject,omitempty"`

	Mapping string `json:"mapping"`
	Count   int    `json:"count"`
	// Given is the count that someone asked for, if any. Only instances that take a free index may
	// raise the count above it, and not if it is Fixed.
	Given int  `json:"given,omitempty"`
	Fixed bool `json:"fixed,omitempty"`

	// Seats are in the order of joining, which is the order in which they get an index.
	Seats []Seat `json:"instances"`
	Slots []Slot `json:"partitions"`
}

// Seat is one instance.
type Seat struct {
	ID   string `json:"id"`
	Host string `json:"host"`
	// Since is a time, by the broker's clock, at which it was alive.
	Since int64 `json:"since"`
	// Auto is set for an instance that takes any free index. It Wants one only from a move to the next scaling.
	Auto    bool  `json:"auto,omitempty"`
	Wants   []int `json:"wants,omitempty"`
	Holds   []int `json:"holds,omitempty"`
	Leaving bool  `json:"leaving,omitempty"`
}

// Slot is one partition. It moves in four steps: Next is set, Next says that it is Warm, the Owner
// lets go and so makes Next the Owner, and that says that it is Working.
type Slot struct {
	Index   int    `json:"index"`
	Next    string `json:"next,omitempty"`
	Warm    bool   `json:"warm,omitempty"`
	Owner   string `json:"owner,omitempty"`
	Working bool   `json:"working,omitempty"`
}

// arrived is also true of a partition that has nowhere to go.
func (s Slot) arrived() bool { return s.Owner == s.Next && (s.Working || s.Next == "") }

// Seed is how a fleet's first instance begins the plan.
type Seed struct {
	Partitions int
	// Count is zero, and Mapping empty, if none was asked for.
	Count                  int
	Mapping                string
	Group, Stream, Subject string
}

func (s Seed) plan() *Plan {
	p := &Plan{Group: s.Group, Stream: s.Stream, Subject: s.Subject, Mapping: StickyMapping, Count: max(s.Count, 1), Given: s.Count}
	if s.Mapping != "" {
		p.Mapping = s.Mapping
	}
	for _, index := range Modulo(s.Partitions, p.Count) {
		p.Slots = append(p.Slots, Slot{Index: index})
	}
	return p
}

func (p *Plan) clone() *Plan {
	c := *p
	c.Seats, c.Slots = slices.Clone(p.Seats), slices.Clone(p.Slots)
	for i := range c.Seats {
		c.Seats[i].Wants, c.Seats[i].Holds = slices.Clone(c.Seats[i].Wants), slices.Clone(c.Seats[i].Holds)
	}
	return &c
}

// Seat returns nil for an instance that is not in the plan.
func (p *Plan) Seat(id string) *Seat {
	if i := slices.IndexFunc(p.Seats, func(s Seat) bool { return s.ID == id }); i >= 0 {
		return &p.Seats[i]
	}
	return nil
}

// Indexes are those that an instance holds. The list is never nil.
func (p *Plan) Indexes(id string) []int {
	if seat := p.Seat(id); seat != nil {
		return append([]int{}, seat.Holds...)
	}
	return []int{}
}

func (p *Plan) holder(index int) *Seat {
	if i := slices.IndexFunc(p.Seats, func(s Seat) bool { return slices.Contains(s.Holds, index) }); i >= 0 {
		return &p.Seats[i]
	}
	return nil
}

// Vacant lists the indexes below the count that nobody holds.
func (p *Plan) Vacant() []int { return p.free(p.Count) }

func (p *Plan) free(below int) []int {
	free := []int{}
	for index := range below {
		if p.holder(index) == nil {
			free = append(free, index)
		}
	}
	return free
}

func (p *Plan) where(wanted func(Slot) bool) []int {
	partitions := []int{}
	for partition, slot := range p.Slots {
		if wanted(slot) {
			partitions = append(partitions, partition)
		}
	}
	return partitions
}

// Share lists the partitions that an instance has or is to get.
func (p *Plan) Share(id string) []int { return p.where(func(s Slot) bool { return s.Next == id }) }

// Waiting says why an instance lacks an index that it wants, or is "".
func (p *Plan) Waiting(id string) string {
	seat := p.Seat(id)
	if seat == nil || seat.Leaving {
		return ""
	}
	scale := p.scaleCommand()
	for _, index := range seat.Wants {
		switch holder := p.holder(index); {
		case holder == nil:
			return fmt.Sprintf("index %d is not below the stored count of %d; \"%s %d\" makes room", index, p.Count, scale, index+1)
		case holder != seat:
			return fmt.Sprintf("%s holds index %d; this one takes over when it is free", holder.name(), index)
		}
	}
	switch {
	case len(seat.Holds) > 0:
		return ""
	case p.Count == len(p.Slots):
		return fmt.Sprintf("each of the %d partitions has an instance; this one takes over when an index is free", p.Count)
	}
	return fmt.Sprintf("the count is fixed at %d and each index is held; \"%s %d\" or \"%[2]s auto\" makes room", p.Count, scale, p.Count+1)
}

func (p *Plan) scaleCommand() string {
	if p.Group != "" {
		return "delayer assign --group " + p.Group + " scale"
	}
	return "delayer assign scale"
}

func (s *Seat) name() string { return fmt.Sprintf("instance %s on %s", s.ID, s.Host) }

// sound reports whether the numbers of a plan that was read are in range.
func (p *Plan) sound() bool {
	outside := func(index int) bool { return index < 0 || index >= len(p.Slots) }
	return len(p.Slots) <= MaxPartitions && !outside(p.Count-1) && p.Given >= 0 && p.Given <= p.Count && (!p.Fixed || p.Given > 0) &&
		!slices.ContainsFunc(p.Slots, func(s Slot) bool { return outside(s.Index) }) &&
		!slices.ContainsFunc(p.Seats, func(s Seat) bool { return slices.ContainsFunc(slices.Concat(s.Wants, s.Holds), outside) })
}
