package compact

import (
	"iter"
	"maps"
)

// smallSize is the number of elements up to which a map or a slice is not worth shrinking.
const smallSize = 4096

// Map is a map that gives its memory back once most of its keys are deleted, which Go's own maps
// never do. The zero value is an empty map.
type Map[K comparable, V any] struct {
	values map[K]V
	// peak is the most keys that values has held.
	peak int
}

// NewMap returns a map with room for size keys.
func NewMap[K comparable, V any](size int) Map[K, V] {
	return Map[K, V]{values: make(map[K]V, size), peak: size}
}

// Len returns the number of keys.
func (m *Map[K, V]) Len() int { return len(m.values) }

// Get returns a key's value, or the zero value if the map does not have the key.
func (m *Map[K, V]) Get(key K) V { return m.values[key] }

// All yields the keys and their values in no particular order.
func (m *Map[K, V]) All() iter.Seq2[K, V] { return maps.All(m.values) }

// Set sets a key's value.
func (m *Map[K, V]) Set(key K, value V) {
	if m.values == nil {
		m.values = map[K]V{}
	}
	m.values[key] = value
	m.peak = max(m.peak, len(m.values))
}

// Delete removes a key, if the map has it.
func (m *Map[K, V]) Delete(key K) {
	delete(m.values, key)
	if m.peak > smallSize && len(m.values) < m.peak/16 {
		smaller := make(map[K]V, len(m.values))
		maps.Copy(smaller, m.values)
		m.values = smaller
		m.peak = len(smaller)
	}
}

// Reuse empties a slice and keeps its capacity for the next use, unless a single large use has made
// it grow too much.
func Reuse[T any](values []T) []T {
	if cap(values) > smallSize {
		return nil
	}
	clear(values)
	return values[:0]
}
