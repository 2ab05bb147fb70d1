package blockstore

import "github.com/nats-delayer/delayer/internal/wire/blockkey"

// Check asks cancel.Bucket which of some targets are blocked.
type Check struct {
	// Targets must not be empty.
	Targets []blockkey.Target
	// At is the time of the barrier that has passed, at which a block must be in place.
	At int64
	// Urgent checks go ahead of the others.
	Urgent bool
	// Done gets the targets that are blocked. It must not block.
	Done func(blocked map[blockkey.Target]bool)
}
