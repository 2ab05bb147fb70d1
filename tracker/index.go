package tracker

import (
	"hash/maphash"
	"slices"

	"github.com/google/btree"
)

// index finds pending messages by ID and by tag. It holds hashes, and each hit is checked against
// the row. So a hash can cost time, but never changes an answer.
type index struct {
	hasher
	byID shrinking[uint64, uint64]
	// clashes has the IDs whose hash another had taken.
	clashes map[name]uint64
	byTag   *btree.BTreeG[tagged]
}

type hasher struct {
	seed maphash.Seed
	// dropped is how many bits to throw away. Tests set it, to make hashes clash.
	dropped uint
}

func (h hasher) hash(n name) uint64 { return maphash.Comparable(h.seed, n) >> h.dropped }

type tagged struct {
	hash, lane uint32
	seq        uint64
}

func (a tagged) less(b tagged) bool {
	if a.hash != b.hash {
		return a.hash < b.hash
	}
	if a.lane != b.lane {
		return a.lane < b.lane
	}
	return a.seq < b.seq
}

func newIndex(h hasher) index {
	return index{hasher: h, clashes: map[name]uint64{}, byTag: btree.NewG(btreeDegree, tagged.less)}
}

func (x *index) tagHash(tag string) uint32 { return uint32(x.hash(name{text: tag})) }

// add takes a pending message whose ID, if it holds one, is free.
func (x *index) add(it *item) {
	for _, tag := range it.Tags {
		x.byTag.ReplaceOrInsert(tagged{x.tagHash(tag), it.lane.id, it.Seq})
	}
	if !it.OwnsID() {
		return
	}
	n := name{it.Subject, it.ID}
	if hash := x.hash(n); x.byID.m[hash] == 0 {
		x.byID.set(hash, it.Seq)
	} else {
		x.clashes[n] = it.Seq
	}
}

func (x *index) remove(it *item) {
	for _, tag := range it.Tags {
		x.byTag.Delete(tagged{x.tagHash(tag), it.lane.id, it.Seq})
	}
	x.freeName(it)
}

func (x *index) freeName(it *item) {
	switch n := (name{it.Subject, it.ID}); {
	case !it.OwnsID():
	case x.clashes[n] != 0:
		delete(x.clashes, n)
	default:
		x.byID.delete(x.hash(n))
	}
}

// fewWithTag reports whether withTag would take no longer than a step of a scan.
func (x *index) fewWithTag(tag string) bool {
	hash, room := x.tagHash(tag), chunkSlots
	x.byTag.AscendGreaterOrEqual(tagged{hash: hash}, func(e tagged) bool {
		if e.hash == hash {
			room--
		}
		return e.hash == hash && room > 0
	})
	return room > 0
}

// named returns the newest pending message of an ID, or nil.
func (t *Partition) named(subject, id string) *item {
	n := name{subject, id}
	if seq := t.index.clashes[n]; seq != 0 {
		return t.item(seq)
	}
	if seq := t.index.byID.m[t.index.hash(n)]; seq != 0 {
		if it := t.item(seq); it.Subject == subject && it.ID == id {
			return it
		}
	}
	return nil
}

// withTag returns the pending messages with a tag, in log order, on one subject or, if that is
// empty, on all.
func (t *Partition) withTag(subject, tag string) (seqs []uint64) {
	from := tagged{hash: t.index.tagHash(tag)}
	if subject != "" {
		l := t.queue.lanes.m[subject]
		if l == nil {
			return nil
		}
		from.lane = l.id
	}
	t.index.byTag.AscendGreaterOrEqual(from, func(e tagged) bool {
		if e.hash != from.hash || subject != "" && e.lane != from.lane {
			return false
		}
		if c, s := t.table.find(e.seq); c.unpacker(s).rowHasTag(tag) {
			seqs = append(seqs, e.seq)
		}
		return true
	})
	slices.Sort(seqs)
	return seqs
}
