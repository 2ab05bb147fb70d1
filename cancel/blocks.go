package cancel

import (
	"hash/maphash"
	"time"
)

const (
	// maxBlockBytes bounds the estimated memory of a blockSet's keys. It is enough for about
	// 200,000 keys of the usual length.
	maxBlockBytes = 16 << 20
	// blockOverheadBytes is the estimated memory of one block, not counting its key.
	blockOverheadBytes = 48

	// filterBits is the size of the Bloom filter.
	filterBits = 1 << 25

	// sweepInterval is how often expired blocks are removed, by the broker's clock.
	sweepInterval = int64(time.Minute)
)

// blockSet is a set of block keys that uses bounded memory.
//
// It holds keys, each with the time at which it expires, until it is full. Further keys overflow:
// they are only added to a Bloom filter. If the filter matches a key, the bucket itself has to be
// asked.
//
// The lock of the mirror that owns a blockSet guards it.
type blockSet struct {
	// expiry has the broker's time at which each key expires, in Unix nanoseconds.
	expiry map[string]int64
	// bytes is the estimated memory of the keys in expiry.
	bytes     int
	lastSweep int64

	// overflow is the Bloom filter. It is nil until the first key overflows.
	overflow []uint64
	seed     maphash.Seed
}

func newBlockSet() *blockSet {
	return &blockSet{expiry: map[string]int64{}, seed: maphash.MakeSeed()}
}

// put adds a key, or replaces its expiry time. now is the broker's time.
func (s *blockSet) put(key string, expiry, now int64) {
	s.remove(key)
	if now-s.lastSweep > sweepInterval {
		s.sweep(now)
	}
	if s.bytes < maxBlockBytes {
		s.expiry[key] = expiry
		s.bytes += blockOverheadBytes + len(key)
		return
	}

	if s.overflow == nil {
		s.overflow = make([]uint64, filterBits/64)
	}
	for _, bit := range s.bitsOf(key) {
		s.overflow[bit/64] |= 1 << (bit % 64)
	}
}

// remove removes a key. A key that has overflowed stays in the Bloom filter.
func (s *blockSet) remove(key string) {
	if _, held := s.expiry[key]; held {
		delete(s.expiry, key)
		s.bytes -= blockOverheadBytes + len(key)
	}
}

// sweep removes the keys that have expired. The server tells no consumer when it removes such a key.
func (s *blockSet) sweep(now int64) {
	s.lastSweep = now
	for key, expiry := range s.expiry {
		if expiry <= now {
			s.remove(key)
		}
	}
}

func (s *blockSet) isEmpty() bool {
	return len(s.expiry) == 0 && s.overflow == nil
}

// mayHaveOverflowed reports whether a key may have been put while the set was full.
func (s *blockSet) mayHaveOverflowed(key string) bool {
	if s.overflow == nil {
		return false
	}
	for _, bit := range s.bitsOf(key) {
		if s.overflow[bit/64]&(1<<(bit%64)) == 0 {
			return false
		}
	}
	return true
}

// bitsOf returns the positions of a key's two bits in the Bloom filter.
func (s *blockSet) bitsOf(key string) [2]uint64 {
	hash := maphash.String(s.seed, key)
	return [2]uint64{hash % filterBits, (hash >> 32) % filterBits}
}
