package jetstream

// recent is a map that keeps at least its limit of the keys that were put last, and at most twice as many. Its
// owner guards it.
type recent[V any] struct {
	limit        int
	newer, older map[string]V
}

// get returns the zero value for a key that is absent.
func (r *recent[V]) get(key string) V {
	if value, found := r.newer[key]; found {
		return value
	}
	return r.older[key]
}

func (r *recent[V]) put(key string, value V) {
	if _, found := r.newer[key]; !found && (r.newer == nil || len(r.newer) >= r.limit) {
		r.older = r.newer
		r.newer = map[string]V{}
	}
	r.newer[key] = value
}
