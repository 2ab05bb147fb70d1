package tracker

type tagEntry struct {
	tag, subject string
	seq          uint64
}

func (a tagEntry) less(b tagEntry) bool {
	if a.tag != b.tag {
		return a.tag < b.tag
	}
	if a.subject != b.subject {
		return a.subject < b.subject
	}
	return a.seq < b.seq
}

// withTag returns the live messages with a tag, on one subject or, if that is empty, on all.
func (t *Tracker) withTag(subject, tag string) []*item {
	var found []*item
	t.tagged.AscendGreaterOrEqual(tagEntry{tag: tag, subject: subject}, func(e tagEntry) bool {
		if e.tag != tag || subject != "" && e.subject != subject {
			return false
		}
		found = append(found, t.items[e.seq])
		return true
	})
	return found
}
