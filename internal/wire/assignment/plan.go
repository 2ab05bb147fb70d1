// Package assignment holds the data that says which instance owns which partition: the stored
// [Plan], the [Heartbeat] of each instance, the [Report] that commands print, and the parsers for
// what an operator types. The code that stores and changes a plan is in assign/fleet.
//
// A fleet is the set of instances that share one plan: either a deployment's sidecars, or the
// members of one consumer group. Each partition belongs to an instance index, and each instance
// index is held by at most one member. In this package "index" always means an instance index.
//
// The JSON field names are stored in NATS or read by users' programs, so they must not change.
package assignment

import (
	"errors"
	"fmt"
	"slices"
)

// MaxPartitions is the most partitions that a fleet can share.
const MaxPartitions = 256

// PlanKey is the KV key of the plan. A consumer group puts its name and a dot before the key.
const PlanKey = "assignment"

// ErrNoPlan means that no instance of the fleet has ever run.
var ErrNoPlan = errors.New("no assignment is stored")

// Plan is the stored state of a fleet: its members, their indexes, and each partition's owner.
type Plan struct {
	Format int `json:"format"`
	// Version goes up when the count, the mapping, the members or their indexes change. The steps
	// of a handover leave it as it is.
	Version uint64 `json:"version"`

	// Group is the name of the consumer group, and Stream and Subject are what the group reads.
	// All three are empty in the sidecars' plan.
	Group   string `json:"group,omitempty"`
	Stream  string `json:"stream,omitempty"`
	Subject string `json:"subject,omitempty"`

	// Mapping is StickyMapping or ModuloMapping.
	Mapping string `json:"mapping"`
	// Count is the number of indexes that the partitions are divided among.
	Count int `json:"count"`
	// RequestedCount is the count that an operator asked for, or 0 if none did. If it is set, only
	// a member that takes any free index can raise Count above it.
	RequestedCount int `json:"given,omitempty"`
	// Fixed means that Count stays at RequestedCount, whichever members join or leave.
	Fixed bool `json:"fixed,omitempty"`

	// Members lists the members in the order of joining, which is the order in which they get an index.
	Members []Member `json:"instances"`
	// Slots has one element for each partition.
	Slots []Slot `json:"partitions"`
}

// Member is the plan's description of one running instance.
type Member struct {
	ID   string `json:"id"`
	Host string `json:"host"`
	// Since is when the member joined, in nanoseconds by the broker's clock. The member counts as
	// alive at that time, even for an instance that has not read any of its heartbeats yet.
	Since int64 `json:"since"`
	// Auto is set if the member takes any free index. Such a member has Requested indexes only
	// after an operator has moved it, and loses them at the next scaling.
	Auto bool `json:"auto,omitempty"`
	// Requested lists the indexes that the member asks for, and Held lists those that it has.
	Requested []int `json:"wants,omitempty"`
	Held      []int `json:"holds,omitempty"`
	// Leaving is set while the member hands its partitions over before it stops.
	Leaving bool `json:"leaving,omitempty"`
}

// Name identifies the member in a message for people.
func (m *Member) Name() string {
	return fmt.Sprintf("instance %s on %s", m.ID, m.Host)
}

// Slot is the plan's description of one partition. A handover has four steps:
//
//  1. Next is set to the member that should own the partition.
//  2. That member loads the partition, and sets Warm.
//  3. The Owner finishes its work in progress, and sets Owner to Next.
//  4. The new owner starts to work, and sets Working.
type Slot struct {
	Index   int    `json:"index"`
	Next    string `json:"next,omitempty"`
	Warm    bool   `json:"warm,omitempty"`
	Owner   string `json:"owner,omitempty"`
	Working bool   `json:"working,omitempty"`
}

// Moving reports whether a handover is under way. A partition that has no owner, and no member to
// go to, is not moving.
func (s Slot) Moving() bool {
	if s.Owner != s.Next {
		return true
	}
	return s.Next != "" && !s.Working
}

// Progress says what a moving partition is waiting for.
func (s Slot) Progress() string {
	switch {
	case s.Next != "" && !s.Warm:
		return fmt.Sprintf("instance %s is warming up", s.Next)
	case s.Owner != s.Next:
		return fmt.Sprintf("instance %s is finishing the messages that it has started", s.Owner)
	default:
		return fmt.Sprintf("instance %s is taking over", s.Next)
	}
}

// Clone returns a copy that shares no memory with the plan.
func (p *Plan) Clone() *Plan {
	clone := *p
	clone.Slots = slices.Clone(p.Slots)
	clone.Members = slices.Clone(p.Members)
	for i := range clone.Members {
		member := &clone.Members[i]
		member.Requested = slices.Clone(member.Requested)
		member.Held = slices.Clone(member.Held)
	}
	return &clone
}

// Member returns the member with this ID, or nil if the plan has none.
func (p *Plan) Member(id string) *Member {
	for i := range p.Members {
		if p.Members[i].ID == id {
			return &p.Members[i]
		}
	}
	return nil
}

// MemberIDs lists the IDs of the members, in the order of joining.
func (p *Plan) MemberIDs() []string {
	ids := make([]string, len(p.Members))
	for i, member := range p.Members {
		ids[i] = member.ID
	}
	return ids
}

// Holder returns the member that holds an index, or nil if the index is free.
func (p *Plan) Holder(index int) *Member {
	for i := range p.Members {
		if slices.Contains(p.Members[i].Held, index) {
			return &p.Members[i]
		}
	}
	return nil
}

// The lists that the following methods return are never nil, so that they are [] in JSON.

// Indexes lists the indexes that a member holds.
func (p *Plan) Indexes(id string) []int {
	indexes := []int{}
	if member := p.Member(id); member != nil {
		indexes = append(indexes, member.Held...)
	}
	return indexes
}

// Vacant lists the indexes below the count that no member holds.
func (p *Plan) Vacant() []int {
	return p.FreeBelow(p.Count)
}

// FreeBelow lists the indexes below limit that no member holds.
func (p *Plan) FreeBelow(limit int) []int {
	free := []int{}
	for index := range limit {
		if p.Holder(index) == nil {
			free = append(free, index)
		}
	}
	return free
}

// Share lists the partitions that a member will own once all handovers are done.
func (p *Plan) Share(id string) []int {
	return p.partitionsWhere(func(slot Slot) bool { return slot.Next == id })
}

func (p *Plan) partitionsWhere(matches func(Slot) bool) []int {
	partitions := []int{}
	for partition, slot := range p.Slots {
		if matches(slot) {
			partitions = append(partitions, partition)
		}
	}
	return partitions
}

// Waiting explains why a member lacks an index that it asks for. It returns "" if the member is
// not waiting for an index.
func (p *Plan) Waiting(id string) string {
	member := p.Member(id)
	if member == nil || member.Leaving {
		return ""
	}
	scale := p.ScaleCommand()
	for _, index := range member.Requested {
		holder := p.Holder(index)
		if holder == nil {
			return fmt.Sprintf(`index %d is not below the stored count of %d; "%s %d" makes room`,
				index, p.Count, scale, index+1)
		}
		if holder != member {
			return fmt.Sprintf("%s holds index %d; this instance takes over when the index is free",
				holder.Name(), index)
		}
	}
	if len(member.Held) > 0 {
		return ""
	}
	if p.Count == len(p.Slots) {
		return fmt.Sprintf("each of the %d partitions has an instance; this instance takes over when an index is free",
			p.Count)
	}
	return fmt.Sprintf(`the count is fixed at %d and each index is held; "%s %d" or "%[2]s auto" makes room`,
		p.Count, scale, p.Count+1)
}

// ScaleCommand returns the command that changes this plan's count, for use in advice.
func (p *Plan) ScaleCommand() string {
	if p.Group != "" {
		return "delayer assign --group " + p.Group + " scale"
	}
	return "delayer assign scale"
}

// Valid reports whether all numbers in the plan are in range. They are used as slice indexes, so a
// plan that was read from the bucket must pass this check first.
func (p *Plan) Valid() bool {
	partitions := len(p.Slots)
	if partitions > MaxPartitions || p.Count < 1 || p.Count > partitions {
		return false
	}
	if p.RequestedCount < 0 || p.RequestedCount > p.Count {
		return false
	}
	if p.Fixed && p.RequestedCount == 0 {
		return false
	}
	outOfRange := func(index int) bool { return index < 0 || index >= partitions }
	for _, slot := range p.Slots {
		if outOfRange(slot.Index) {
			return false
		}
	}
	for _, member := range p.Members {
		if slices.ContainsFunc(member.Requested, outOfRange) || slices.ContainsFunc(member.Held, outOfRange) {
			return false
		}
	}
	return true
}
