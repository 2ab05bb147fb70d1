package tracker

// item is a row unpacked to be worked on. A change to its row lasts only if it is saved.
type item struct {
	Row
	lane *lane
	// out is true from a release until its settle. Otherwise the item is in its lane's line.
	out        bool
	releasedAt int64
	// deferred holds what was asked of the item while it was out.
	deferred []action
}

func (it *item) snapshot() Message {
	m := it.Message
	if m.State == Pending && (it.out || it.MaybeSent) {
		m.State = Releasing
	}
	return m
}

// name is an ID or a tag within a subject.
type name struct{ subject, text string }
