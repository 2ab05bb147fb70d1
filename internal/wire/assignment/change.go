package assignment

// The error codes of a change that fails. Users' programs match on them.
const (
	// With these codes, nothing was stored.
	CodeOutOfRange      = "out_of_range"
	CodeIndexHeld       = "index_held"
	CodeUnknownInstance = "unknown_instance"

	// With these codes, the change was stored, but its handovers were not seen to finish.
	CodeReplaced   = "replaced"
	CodeUnfinished = "unfinished"
)

// Change is an operator's change to a plan: a [Scale] or a [Move].
type Change interface {
	isChange()
}

// Scale sets the number of indexes.
type Scale struct {
	// Count is the number to fix the count at, or 0 to let the count follow the running instances.
	Count int
	// Mapping is the new mapping, or "" to keep the current one.
	Mapping string
}

// Move gives an instance other indexes in place of those that it holds.
type Move struct {
	// Instance is the instance's ID, its host, or an index that it holds.
	Instance string
	// Indexes are in ascending order.
	Indexes []int
	// Swap allows taking an index from another instance. That instance gets one of the indexes
	// that the moved instance gives up, if any is left.
	Swap bool
}

func (Scale) isChange() {}
func (Move) isChange()  {}

// Outcome is a plan before and after a change.
type Outcome struct {
	Before *Plan
	After  *Plan
}

// Transfer is the move of a partition between two instances. From or To is "" for no instance.
type Transfer struct {
	Partition int    `json:"partition"`
	From      string `json:"from"`
	To        string `json:"to"`
}

// Transfers lists the partitions that the change moves. The list is never nil.
func (o Outcome) Transfers() []Transfer {
	transfers := []Transfer{}
	for partition, slot := range o.After.Slots {
		from := o.Before.Slots[partition].Next
		if from != slot.Next {
			transfers = append(transfers, Transfer{Partition: partition, From: from, To: slot.Next})
		}
	}
	return transfers
}
