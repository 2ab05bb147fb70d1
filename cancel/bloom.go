package cancel

import "hash/maphash"

// filterBits is the size of a Bloom filter.
const filterBits = 1 << 25

// bloomFilter is a set of texts that may also claim a text that was never added. The zero value is
// empty, and takes no memory.
type bloomFilter struct {
	bits []uint64
	seed maphash.Seed
	// until is when the last of the texts expires.
	until int64
}

func (f *bloomFilter) add(text string, until int64) {
	if f.isEmpty() {
		f.bits = make([]uint64, filterBits/64)
		f.seed = maphash.MakeSeed()
	}
	f.until = max(f.until, until)
	for _, bit := range f.bitsOf(text) {
		f.bits[bit/64] |= 1 << (bit % 64)
	}
}

func (f *bloomFilter) isEmpty() bool { return f.bits == nil }

func (f *bloomFilter) clearIfExpired(now int64) {
	if f.until <= now {
		*f = bloomFilter{}
	}
}

func (f *bloomFilter) mayHave(text string) bool {
	if f.isEmpty() {
		return false
	}
	for _, bit := range f.bitsOf(text) {
		if f.bits[bit/64]&(1<<(bit%64)) == 0 {
			return false
		}
	}
	return true
}

// bitsOf returns the positions of a text's bits. With four, a filter of a million texts claims one other
// text in 6,000.
func (f *bloomFilter) bitsOf(text string) (bits [4]uint64) {
	hash := maphash.String(f.seed, text)
	stride := hash>>32 | 1
	for i := range bits {
		bits[i] = (hash + uint64(i)*stride) % filterBits
	}
	return bits
}
