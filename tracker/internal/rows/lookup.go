package rows

import (
	"iter"
	"math"

	"github.com/google/btree"

	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/compact"
	"github.com/nats-delayer/delayer/tracker/internal/queue"
)

const btreeDegree = 32

// Lookup finds the pending rows of a Table by ID and by tag. It holds hashes in place of the texts,
// so every hit has to be checked against the row. It belongs to the partition's goroutine.
type Lookup struct {
	hasher compact.Hasher
	// byID maps the hash of a subject and an ID to the sequence of the row that owns the ID.
	byID compact.Map[uint64, uint64]
	// collisions has the IDs whose hash another ID had already taken in byID.
	collisions map[compact.Name]uint64
	byTag      *btree.BTreeG[tagKey]
	// retries has the retries in place of byID, because several of them can have one ID. The retry of a run is
	// also there under the ID of its series.
	retries *btree.BTreeG[tagKey]
}

// tagKey says that a row has a tag. The keys of one tag are adjacent, and so are those of one tag
// and one subject.
type tagKey struct {
	hash  uint32
	queue queue.ID
	seq   uint64
}

func (a tagKey) less(b tagKey) bool {
	if a.hash != b.hash {
		return a.hash < b.hash
	}
	if a.queue != b.queue {
		return a.queue < b.queue
	}
	return a.seq < b.seq
}

// NewLookup returns an empty lookup table.
func NewLookup(hasher compact.Hasher) *Lookup {
	return &Lookup{
		hasher:     hasher,
		collisions: map[compact.Name]uint64{},
		byTag:      btree.NewG(btreeDegree, tagKey.less),
		retries:    btree.NewG(btreeDegree, tagKey.less),
	}
}

// Reserve makes room for the given number of IDs. The lookup table must be empty.
func (l *Lookup) Reserve(ids int) { l.byID = compact.NewMap[uint64, uint64](ids) }

// Len returns the number of IDs and tags held.
func (l *Lookup) Len() int { return l.byID.Len() + len(l.collisions) + l.byTag.Len() + l.retries.Len() }

func (l *Lookup) tagHash(tag string) uint32 { return uint32(l.hasher.Hash(compact.Name{Text: tag})) }

// Add enters a pending row's tags, and its ID if it owns one. Unless it is a retry, no other row
// but a retry may own that ID.
func (l *Lookup) Add(row *model.Row, queueID queue.ID) {
	for _, tag := range row.Tags {
		l.byTag.ReplaceOrInsert(tagKey{hash: l.tagHash(tag), queue: queueID, seq: row.Seq})
	}
	for _, key := range l.retryKeys(row, queueID) {
		l.retries.ReplaceOrInsert(key)
	}
	if !row.OwnsID() || row.RetryOf != nil {
		return
	}
	name := compact.Name{Subject: row.Subject, Text: row.ID}
	hash := l.hasher.Hash(name)
	if l.byID.Get(hash) == 0 {
		l.byID.Set(hash, row.Seq)
	} else {
		l.collisions[name] = row.Seq
	}
}

// Remove undoes Add.
func (l *Lookup) Remove(row *model.Row, queueID queue.ID) {
	for _, tag := range row.Tags {
		l.byTag.Delete(tagKey{hash: l.tagHash(tag), queue: queueID, seq: row.Seq})
	}
	for _, key := range l.retryKeys(row, queueID) {
		l.retries.Delete(key)
	}
	l.RemoveID(row)
}

// RemoveID frees the ID that a row owns, if it owns one. The row can still be found by its tags, and
// as a retry.
func (l *Lookup) RemoveID(row *model.Row) {
	if !row.OwnsID() || row.RetryOf != nil {
		return
	}
	name := compact.Name{Subject: row.Subject, Text: row.ID}
	if l.collisions[name] != 0 {
		delete(l.collisions, name)
	} else {
		l.byID.Delete(l.hasher.Hash(name))
	}
}

// Candidate returns the sequence of the only row, retries apart, that can own an ID, or zero if there is none.
// The caller must compare that row's subject and ID, because it may merely have the same hash.
func (l *Lookup) Candidate(subject, id string) uint64 {
	name := compact.Name{Subject: subject, Text: id}
	if seq := l.collisions[name]; seq != 0 {
		return seq
	}
	return l.byID.Get(l.hasher.Hash(name))
}

func (l *Lookup) retryKeys(row *model.Row, queueID queue.ID) []tagKey {
	if row.RetryOf == nil || row.ID == "" {
		return nil
	}
	keys := []tagKey{{hash: l.retryHash(row.ID, false), queue: queueID, seq: row.Seq}}
	if seriesID := row.RetriedSeries(); seriesID != "" {
		keys = append(keys, tagKey{hash: l.retryHash(seriesID, true), queue: queueID, seq: row.Seq})
	}
	return keys
}

// retryHash keeps the two kinds of name apart by its lowest bit.
func (l *Lookup) retryHash(name string, isSeries bool) uint32 {
	return l.tagHash(name)<<1 | uint32(compact.FlagIf(isSeries, 1))
}

// HasRetries reports whether any pending retry has an ID.
func (l *Lookup) HasRetries() bool { return l.retries.Len() > 0 }

// RetryCandidates returns the sequences of a queue's retries that may have an ID, in order. With isSeries, it returns
// those that may be retries of that series' runs. The caller must check each row.
func (l *Lookup) RetryCandidates(queueID queue.ID, name string, isSeries bool) (seqs []uint64) {
	first := tagKey{hash: l.retryHash(name, isSeries), queue: queueID}
	end := first
	end.seq = math.MaxUint64
	l.retries.AscendRange(first, end, func(key tagKey) bool {
		seqs = append(seqs, key.seq)
		return true
	})
	return seqs
}

// AnyQueue makes WithTag search every queue.
const AnyQueue queue.ID = 0

// scanShare is the share of the pending rows above which a scan of the table finds a tag's rows sooner
// than a search for each of them does.
const scanShare = 1.0 / 6

// WithTag yields a queue's pending rows that have a tag. Their order differs from one replay to another.
// pending is how many of the table's rows are pending.
func (l *Lookup) WithTag(table *Table, pending int, queueID queue.ID, tag string) iter.Seq[Ref] {
	if many := int(scanShare*float64(pending)) + 1; l.countUpTo(many, queueID, tag) == many {
		return table.withTag(queueID, tag)
	}
	return func(yield func(Ref) bool) {
		for seq := range l.candidates(queueID, tag) {
			ref, _ := table.Find(seq)
			if ref.HasTag(tag) && !yield(ref) {
				return
			}
		}
	}
}

// withTag is like Lookup.WithTag, but looks at every row.
func (t *Table) withTag(queueID queue.ID, tag string) iter.Seq[Ref] {
	return func(yield func(Ref) bool) {
		for ref := range t.Range(0, math.MaxUint64) {
			inQueue := queueID == AnyQueue || ref.QueueID() == queueID
			if inQueue && ref.HasTag(tag) && ref.flags()&flagDead == 0 && !yield(ref) {
				return
			}
		}
	}
}

// candidates yields the sequences of a queue's pending rows that have a tag with the same hash.
func (l *Lookup) candidates(queueID queue.ID, tag string) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		hash := l.tagHash(tag)
		l.byTag.AscendGreaterOrEqual(tagKey{hash: hash, queue: queueID}, func(key tagKey) bool {
			inQueue := queueID == AnyQueue || key.queue == queueID
			return key.hash == hash && inQueue && yield(key.seq)
		})
	}
}

// countUpTo counts a tag's candidates, and stops at a limit.
func (l *Lookup) countUpTo(limit int, queueID queue.ID, tag string) (count int) {
	for range l.candidates(queueID, tag) {
		count++
		if count == limit {
			break
		}
	}
	return count
}

// IsRareTag reports whether so few rows have a tag that WithTag takes no longer than a step of a scan.
func (l *Lookup) IsRareTag(tag string) bool { return l.countUpTo(chunkRows, AnyQueue, tag) < chunkRows }
