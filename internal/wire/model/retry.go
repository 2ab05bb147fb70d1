package model

import (
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// RetryKey is a hash that all copies of a retry share. A checkpoint stores the keys of the retries in its history, so
// that a start can tell, without that history, that a retry is no repeat.
type RetryKey uint64

// KeyOfRetry returns the key of a retry. It is stored, so it must not change.
func KeyOfRetry(subject, id string, failure *header.Failure) RetryKey {
	hash := fnv.New64a()
	_, _ = fmt.Fprintf(hash, "%s %d %d %s", subject, failure.Attempt, failure.Due, id) // A hash never fails.
	return RetryKey(hash.Sum64())
}

// RetryKeys returns the keys of the retries among some final states, sorted, and each only once.
func RetryKeys(states []FinalState) []RetryKey {
	var keys []RetryKey
	for i := range states {
		if state := &states[i]; state.RetryOf != nil && state.ID != "" {
			keys = append(keys, KeyOfRetry(state.Subject, state.ID, state.RetryOf))
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}
