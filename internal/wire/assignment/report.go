package assignment

import "slices"

// Report is a plan as "delayer assign show" prints it.
type Report struct {
	Version    uint64 `json:"version"`
	Stream     string `json:"stream,omitempty"`
	Subject    string `json:"subject,omitempty"`
	Partitions int    `json:"partitions"`
	Count      int    `json:"count"`
	// Fixed is set if the count does not follow the running instances.
	Fixed     bool             `json:"fixed"`
	Mapping   string           `json:"mapping"`
	Vacant    []int            `json:"vacant"`
	Instances []InstanceReport `json:"instances"`
	Moving    []Movement       `json:"moving"`
}

// InstanceReport describes one member in a [Report].
type InstanceReport struct {
	ID   string `json:"id"`
	Host string `json:"host"`
	// State is "active", "standby", "leaving", or "silent" if the member's lease has run out.
	State      string `json:"state"`
	Indexes    []int  `json:"indexes"`
	Partitions []int  `json:"partitions"`
	// Adopted lists those of the member's partitions whose index is vacant.
	Adopted []int `json:"adopted"`
	// Waiting says why the member lacks an index that it asks for.
	Waiting string `json:"waiting,omitempty"`
}

// Movement is a transfer that is under way.
type Movement struct {
	Transfer
	// Progress says what the transfer is waiting for.
	Progress string `json:"progress"`
}

// Report describes the plan. silent lists the IDs of the members whose leases have run out.
func (p *Plan) Report(silent []string) Report {
	report := Report{
		Version:    p.Version,
		Stream:     p.Stream,
		Subject:    p.Subject,
		Partitions: len(p.Slots),
		Count:      p.Count,
		Fixed:      p.Fixed,
		Mapping:    p.Mapping,
		Vacant:     p.Vacant(),
		Instances:  []InstanceReport{},
		Moving:     []Movement{},
	}
	for _, member := range p.Members {
		report.Instances = append(report.Instances, p.reportMember(member, slices.Contains(silent, member.ID)))
	}
	slices.SortStableFunc(report.Instances, func(a, b InstanceReport) int { return ByIndex(a.Indexes, b.Indexes) })

	for partition, slot := range p.Slots {
		if slot.Moving() {
			transfer := Transfer{Partition: partition, From: slot.Owner, To: slot.Next}
			report.Moving = append(report.Moving, Movement{Transfer: transfer, Progress: slot.Progress()})
		}
	}
	return report
}

func (p *Plan) reportMember(member Member, silent bool) InstanceReport {
	isOwned := func(slot Slot) bool { return slot.Owner == member.ID }
	isAdopted := func(slot Slot) bool {
		return isOwned(slot) && slot.Next == member.ID && !slices.Contains(member.Held, slot.Index)
	}
	report := InstanceReport{
		ID:         member.ID,
		Host:       member.Host,
		Indexes:    p.Indexes(member.ID),
		Partitions: p.partitionsWhere(isOwned),
		Adopted:    p.partitionsWhere(isAdopted),
		Waiting:    p.Waiting(member.ID),
	}
	switch {
	case silent:
		report.State = "silent"
	case member.Leaving:
		report.State = "leaving"
	case len(report.Indexes) == 0 && len(report.Partitions) == 0:
		report.State = "standby"
	default:
		report.State = "active"
	}
	return report
}

// ByIndex compares two instances by the lowest index that each holds, for sorting. An instance
// that holds no index comes last.
func ByIndex(a, b []int) int {
	if len(a) == 0 || len(b) == 0 {
		return len(b) - len(a)
	}
	return a[0] - b[0]
}
