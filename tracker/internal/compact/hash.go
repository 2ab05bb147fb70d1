package compact

import "hash/maphash"

// Name is an ID or a tag within a subject.
type Name struct {
	Subject string
	Text    string
}

// Hasher hashes names with a random seed. The seed differs between instances, so whoever finds a
// hash must check the name behind it: a collision may cost time, but must never change an answer.
type Hasher struct {
	seed maphash.Seed
	// droppedBits is how many of a hash's 64 bits are thrown away.
	droppedBits uint
}

// NewHasher returns a hasher with a new seed.
func NewHasher() Hasher { return Hasher{seed: maphash.MakeSeed()} }

// NewCollidingHasher returns a hasher that has only two values, for tests of collisions.
func NewCollidingHasher() Hasher { return Hasher{seed: maphash.MakeSeed(), droppedBits: 63} }

// Hash returns the hash of a name.
func (h Hasher) Hash(name Name) uint64 { return maphash.Comparable(h.seed, name) >> h.droppedBits }
