package tracker

import "maps"

// shrinking is a map that gives its memory back, which Go's own never does.
type shrinking[K comparable, V any] struct {
	m    map[K]V
	peak int
}

func (s *shrinking[K, V]) set(key K, value V) {
	if s.m == nil {
		s.m = map[K]V{}
	}
	s.m[key] = value
	s.peak = max(s.peak, len(s.m))
}

func (s *shrinking[K, V]) delete(key K) {
	if delete(s.m, key); s.peak > 4096 && len(s.m) < s.peak/16 {
		smaller := make(map[K]V, len(s.m))
		maps.Copy(smaller, s.m)
		s.m, s.peak = smaller, len(smaller)
	}
}
