package cancel

import (
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/blockkey"
)

const (
	// maxBlockBytes bounds the estimated memory of a blockSet's keys. It is enough for about
	// 190,000 keys of the usual length.
	maxBlockBytes = 16 << 20
	// blockOverheadBytes is the estimated memory of one entry of a map, not counting its key.
	blockOverheadBytes = 56

	// maxMistakes is how many keys that can match nothing are held, so that they can be named.
	maxMistakes = 1000

	// sweepInterval is how often expired blocks are removed, by the broker's clock.
	sweepInterval = int64(time.Minute)
)

// blockSet is a set of the keys that may be in the bucket, in bounded memory. It errs only one way:
// a key that it rules out is not in the bucket.
//
// It holds keys until it is full. Further keys overflow, and are only added to a Bloom filter.
//
// The lock of the mirror that owns a blockSet guards it.
type blockSet struct {
	held map[string]heldKey
	// unusual has the held keys that are unusual spellings, by what blockkey.Unusual returns for them.
	unusual map[string][]string
	// bytes is the estimated memory of held and unusual.
	bytes     int
	maxBytes  int
	lastSweep int64

	// overflow has the usual spellings that did not fit. unusualOverflow has what blockkey.Unusual
	// returns for the others.
	overflow        bloomFilter
	unusualOverflow bloomFilter

	// mistakes has the keys that can match nothing.
	mistakes map[string]heldKey
}

// heldKey is what is known of a key's revisions.
type heldKey struct {
	// until is the broker's time at which the last of the key's puts has expired, in Unix nanoseconds.
	until int64
	// seq is the sequence of the newest put.
	seq uint64
}

// candidate is a key that may block a target. seq is as in heldKey, or 0 if the key is not held.
type candidate struct {
	key string
	seq uint64
}

func newBlockSet(maxBytes int) *blockSet {
	return &blockSet{
		held:     map[string]heldKey{},
		unusual:  map[string][]string{},
		mistakes: map[string]heldKey{},
		maxBytes: maxBytes,
	}
}

// put notes a put of a key, and reports whether the key is a mistake. A put never shortens a key's
// time, because an earlier revision comes back into force when a later one expires.
func (s *blockSet) put(key string, put heldKey) (isMistake bool) {
	if earlier, isHeld := s.held[key]; isHeld {
		s.held[key] = heldKey{until: max(earlier.until, put.until), seq: put.seq}
		return false
	}
	if blockkey.Mistake(key) != "" {
		s.putMistake(key, put)
		return true
	}

	unescaped, isUnusual := blockkey.Unusual(key)
	// Unusual spellings may use a quarter more, because finding one that has overflowed can take a scan.
	switch {
	case isUnusual && s.bytes < s.maxBytes+s.maxBytes/4:
		s.unusual[unescaped] = append(s.unusual[unescaped], key)
		s.held[key] = put
		s.bytes += 2 * entryBytes(key)
	case isUnusual:
		s.unusualOverflow.add(unescaped, put.until)
		// Read as it was typed, the key is a usual spelling.
		s.overflow.add(key, put.until)
	case s.bytes < s.maxBytes:
		s.held[key] = put
		s.bytes += entryBytes(key)
	default:
		s.overflow.add(key, put.until)
	}
	return false
}

func entryBytes(key string) int { return blockOverheadBytes + len(key) }

func (s *blockSet) putMistake(key string, put heldKey) {
	earlier, isHeld := s.mistakes[key]
	if !isHeld && len(s.mistakes) >= maxMistakes {
		return
	}
	s.mistakes[key] = heldKey{until: max(earlier.until, put.until), seq: put.seq}
}

// remove removes a key. A key that has overflowed stays in the Bloom filter.
func (s *blockSet) remove(key string) {
	delete(s.mistakes, key)
	if _, isHeld := s.held[key]; !isHeld {
		return
	}
	delete(s.held, key)
	s.bytes -= entryBytes(key)

	unescaped, isUnusual := blockkey.Unusual(key)
	if !isUnusual {
		return
	}
	s.bytes -= entryBytes(key)
	s.unusual[unescaped] = slices.DeleteFunc(s.unusual[unescaped], func(other string) bool { return other == key })
	if len(s.unusual[unescaped]) == 0 {
		delete(s.unusual, unescaped)
	}
}

// sweep removes the keys that have expired, at most once in a sweepInterval. The server tells no
// consumer when it removes such a key. now is the broker's time.
func (s *blockSet) sweep(now int64) {
	if now-s.lastSweep <= sweepInterval {
		return
	}
	s.lastSweep = now
	for key, held := range s.held {
		if held.until <= now {
			s.remove(key)
		}
	}
	s.overflow.clearIfExpired(now)
	s.unusualOverflow.clearIfExpired(now)
}

// isEmpty reports whether the set rules out every block.
func (s *blockSet) isEmpty() bool {
	return len(s.held) == 0 && s.overflow.isEmpty()
}

// candidates returns the keys that may block a target at a time. If incomplete is true, an unusual
// spelling that is not among them may do so too.
func (s *blockSet) candidates(target blockkey.Target, at int64) (keys []candidate, incomplete bool) {
	spellings := target.UsualKeys()
	if len(s.unusual) > 0 || !s.unusualOverflow.isEmpty() {
		unescaped := target.Unescaped()
		spellings = append(spellings, s.unusual[unescaped]...)
		incomplete = s.unusualOverflow.mayHave(unescaped)
	}
	for _, key := range spellings {
		// A key that is held may also have an earlier revision that overflowed.
		held := s.held[key]
		if held.until > at || s.overflow.mayHave(key) {
			keys = append(keys, candidate{key: key, seq: held.seq})
		}
	}
	return keys, incomplete
}
