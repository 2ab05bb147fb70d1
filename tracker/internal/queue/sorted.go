package queue

import "github.com/google/btree"

const btreeDegree = 32

// Key is a message's sort key: its due time, and then its sequence, which is its order of arrival.
type Key struct {
	Due int64
	Seq uint64
}

// Less reports whether k sorts before other.
func (k Key) Less(other Key) bool {
	if k.Due != other.Due {
		return k.Due < other.Due
	}
	return k.Seq < other.Seq
}

// sortedKeys is an ordered set of keys. The first key lies outside the btree, so that a subject with
// a single message needs no btree at all.
type sortedKeys struct {
	// first is the zero Key if the set is empty.
	first Key
	// rest is nil unless the set has at least two keys.
	rest  *btree.BTreeG[Key]
	count int
}

// insert adds a key that the set does not have. A new btree takes its nodes from freeNodes.
func (s *sortedKeys) insert(key Key, freeNodes *btree.FreeListG[Key]) {
	s.count++
	if s.count == 1 {
		s.first = key
		return
	}
	if key.Less(s.first) {
		key, s.first = s.first, key
	}
	if s.rest == nil {
		s.rest = btree.NewWithFreeListG(btreeDegree, Key.Less, freeNodes)
	}
	s.rest.ReplaceOrInsert(key)
}

// delete removes a key that the set has.
func (s *sortedKeys) delete(key Key) {
	s.count--
	switch {
	case s.count == 0:
		s.first = Key{}
	case key == s.first:
		s.first, _ = s.rest.DeleteMin()
	default:
		s.rest.Delete(key)
	}
	if s.count <= 1 {
		s.rest = nil
	}
}

func (s *sortedKeys) has(key Key) bool { return key == s.first || s.rest != nil && s.rest.Has(key) }

// after returns the key that follows one of the set's keys, or the zero Key.
func (s *sortedKeys) after(key Key) (next Key) {
	if s.rest != nil {
		s.rest.AscendGreaterOrEqual(Key{Due: key.Due, Seq: key.Seq + 1}, func(found Key) bool {
			next = found
			return false
		})
	}
	return next
}

// ascend yields the keys in order.
func (s *sortedKeys) ascend(yield func(Key) bool) {
	if s.count == 0 || !yield(s.first) {
		return
	}
	if s.rest != nil {
		s.rest.Ascend(yield)
	}
}
