package tracker

import "github.com/google/btree"

// place is a message's position in its lane.
type place struct {
	due int64
	seq uint64
}

func (a place) less(b place) bool { return a.due < b.due || a.due == b.due && a.seq < b.seq }

func (it *item) place() place { return place{it.Due, it.Seq} }

// line is one lane's waiting messages, by due time and then arrival. The first lies outside the
// btree, so a subject with one message has none.
type line struct {
	first  place
	rest   *btree.BTreeG[place]
	queued int
}

func (l *line) insert(p place, nodes *btree.FreeListG[place]) {
	if l.queued++; l.queued == 1 {
		l.first = p
		return
	}
	if p.less(l.first) {
		p, l.first = l.first, p
	}
	if l.rest == nil {
		l.rest = btree.NewWithFreeListG(btreeDegree, place.less, nodes)
	}
	l.rest.ReplaceOrInsert(p)
}

func (l *line) delete(p place) {
	switch l.queued--; {
	case l.queued == 0:
		l.first = place{}
	case p == l.first:
		l.first, _ = l.rest.DeleteMin()
	default:
		l.rest.Delete(p)
	}
	if l.queued <= 1 {
		l.rest = nil
	}
}

// walk visits the places in order, until visit reports false.
func (l *line) walk(visit func(place) bool) {
	if l.queued > 0 && visit(l.first) && l.rest != nil {
		l.rest.Ascend(visit)
	}
}
