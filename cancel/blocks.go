package cancel

import (
	"hash/maphash"
	"time"
)

const (
	// maxBlockBytes is about 200,000 keys of the usual length.
	maxBlockBytes = 16 << 20
	blockBytes    = 48 // besides its key
	filterBits    = 1 << 25
	sweepInterval = int64(time.Minute)
)

// blocks holds keys, each with the time at which it expires, up to a limit. Those past it only
// leave a trace in a Bloom filter, which says when the bucket itself has to be asked.
type blocks struct {
	expiry map[string]int64
	bytes  int
	swept  int64

	filter []uint64
	seed   maphash.Seed
}

func newBlocks() *blocks { return &blocks{expiry: map[string]int64{}, seed: maphash.MakeSeed()} }

func (b *blocks) put(key string, expiry, now int64) {
	b.remove(key)
	// The server removes a key that expires without a word.
	if now-b.swept > sweepInterval {
		b.swept = now
		for old, at := range b.expiry {
			if at <= now {
				b.remove(old)
			}
		}
	}
	if b.bytes < maxBlockBytes {
		b.expiry[key], b.bytes = expiry, b.bytes+blockBytes+len(key)
		return
	}
	if b.filter == nil {
		b.filter = make([]uint64, filterBits/64)
	}
	for _, bit := range b.bits(key) {
		b.filter[bit/64] |= 1 << (bit % 64)
	}
}

func (b *blocks) remove(key string) {
	if _, held := b.expiry[key]; held {
		delete(b.expiry, key)
		b.bytes -= blockBytes + len(key)
	}
}

func (b *blocks) empty() bool { return len(b.expiry) == 0 && b.filter == nil }

func (b *blocks) mayHaveSpilled(key string) bool {
	if b.filter == nil {
		return false
	}
	for _, bit := range b.bits(key) {
		if b.filter[bit/64]&(1<<(bit%64)) == 0 {
			return false
		}
	}
	return true
}

func (b *blocks) bits(key string) [2]uint64 {
	hash := maphash.String(b.seed, key)
	return [2]uint64{hash % filterBits, hash >> 32 % filterBits}
}
