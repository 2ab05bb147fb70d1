package fleet

import (
	"context"
	"slices"
)

// Report is a plan as people see it. Its field names are a promise to users' programs.
type Report struct {
	Version    uint64 `json:"version"`
	Stream     string `json:"stream,omitempty"`
	Subject    string `json:"subject,omitempty"`
	Partitions int    `json:"partitions"`
	Count      int    `json:"count"`
	// Fixed is set if the count does not follow the instances.
	Fixed     bool             `json:"fixed"`
	Mapping   string           `json:"mapping"`
	Vacant    []int            `json:"vacant"`
	Instances []InstanceReport `json:"instances"`
	Moving    []Movement       `json:"moving"`
}

// InstanceReport is one instance. Adopted are those of its partitions whose index is vacant.
type InstanceReport struct {
	ID         string `json:"id"`
	Host       string `json:"host"`
	State      string `json:"state"`
	Indexes    []int  `json:"indexes"`
	Partitions []int  `json:"partitions"`
	Adopted    []int  `json:"adopted"`
	Waiting    string `json:"waiting,omitempty"`
}

// Movement is a transfer that is under way.
type Movement struct {
	Transfer
	Progress string `json:"progress"`
}

// Describe returns the plan as it is now.
func (s Store) Describe(ctx context.Context) (Report, error) {
	p, err := s.Read(ctx)
	if err != nil {
		return Report{}, err
	}
	silent, err := s.silent(ctx, p)
	r := Report{
		Version: p.Version, Stream: p.Stream, Subject: p.Subject, Partitions: len(p.Slots), Count: p.Count, Fixed: p.Fixed, Mapping: p.Mapping,
		Vacant: p.Vacant(), Instances: []InstanceReport{}, Moving: []Movement{},
	}
	for _, seat := range p.Seats {
		in := InstanceReport{
			ID: seat.ID, Host: seat.Host, State: "active", Indexes: p.Indexes(seat.ID), Waiting: p.Waiting(seat.ID),
			Partitions: p.where(func(s Slot) bool { return s.Owner == seat.ID }),
			Adopted: p.where(func(s Slot) bool {
				return s.Owner == seat.ID && s.Next == seat.ID && !slices.Contains(seat.Holds, s.Index)
			}),
		}
		switch {
		case slices.Contains(silent, seat.ID):
			in.State = "silent"
		case seat.Leaving:
			in.State = "leaving"
		case len(in.Indexes)+len(in.Partitions) == 0:
			in.State = "standby"
		}
		r.Instances = append(r.Instances, in)
	}
	slices.SortStableFunc(r.Instances, func(a, b InstanceReport) int { return ByIndex(a.Indexes, b.Indexes) })
	for _, partition := range p.where(func(s Slot) bool { return !s.arrived() }) {
		slot := p.Slots[partition]
		r.Moving = append(r.Moving, Movement{Transfer{partition, slot.Owner, slot.Next}, slot.progress()})
	}
	return r, err
}

// ByIndex orders instances by the indexes that they hold, and puts those with none last.
func ByIndex(a, b []int) int {
	if len(a) == 0 || len(b) == 0 {
		return len(b) - len(a)
	}
	return a[0] - b[0]
}
