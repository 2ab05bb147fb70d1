package request

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

const (
	// maxRequests is how many requests of a class that is not costly can be open at once.
	maxRequests = 8192
	// maxCostly is how many requests of a costly class can be open at once. Of those, maxCostlyRunning
	// are worked on. The others wait for their turn, and hold only their body.
	maxCostly        = 64
	maxCostlyRunning = 4
	// turnTimeout is how long a costly request waits for its turn. The rest of Timeout is for its work.
	turnTimeout = 4 * time.Second
)

// Class is a group of requests that share a limit. However many requests one class has, those of
// another are not refused for it.
type Class int

const (
	// Cheap requests do a fixed amount of work, usually on one message.
	Cheap Class = iota
	// FromPeer requests come from other instances, where the users' requests behind them were limited.
	FromPeer

	// The remaining classes are costly: the time or the memory that a request takes grows with the data.

	// Listing requests search messages, blocks or dead letters.
	Listing
	// Monitoring requests count what every partition or instance has.
	Monitoring
	// Bulk requests change many messages, or the processors of all.
	Bulk
	// Transfer requests are the pages of exports and imports.
	Transfer
	// Preview requests show or try processors and schedules, and change nothing.
	Preview

	classCount
)

// costlyNames has the name of each costly class, as a refusal gives it.
var costlyNames = [classCount]string{
	Listing:    "listings",
	Monitoring: "status requests",
	Bulk:       "bulk changes",
	Transfer:   "export and import requests",
	Preview:    "previews",
}

// ClassOf returns the class of a verb of the NATS API.
func ClassOf(verb string) Class {
	switch verb {
	case api.List, api.ListBlocks:
		return Listing
	case api.Status:
		return Monitoring
	case api.CancelMatching, api.MoveMatching, api.RetryDead,
		api.ApplyProcessors, api.RollbackProcessors, api.ClearProcessors:
		return Bulk
	case api.Export, api.Import, api.ImportControls:
		return Transfer
	case api.CronNext, api.DiffProcessors, api.ShowProcessors, api.ProcessorsHistory, api.TestProcessors:
		return Preview
	}
	return Cheap
}

// limit is the state of one class in a Runner, whose mutex guards open.
type limit struct {
	open    int
	maxOpen int
	// turns is nil unless the class is costly.
	turns *semaphore.Weighted
	// busy is the error for a request that is past the limit.
	busy error
}

func newLimit(class Class) limit {
	name := costlyNames[class]
	if name == "" {
		return limit{maxOpen: maxRequests, busy: ErrBusy}
	}
	text := fmt.Sprintf("this instance has too many %s at once, and did nothing; try again, or make fewer", name)
	return limit{
		maxOpen: maxCostly,
		turns:   semaphore.NewWeighted(maxCostlyRunning),
		busy:    &api.Error{Status: api.Unavailable, Code: api.Busy, Text: text},
	}
}

// inTurn calls work when it is a request's turn. Turns are given in the order of the calls.
func (l *limit) inTurn(ctx context.Context, work func() ([]byte, error)) ([]byte, error) {
	if l.turns == nil {
		return work()
	}
	ctx, stop := context.WithTimeout(ctx, turnTimeout)
	defer stop()
	if l.turns.Acquire(ctx, 1) != nil {
		return nil, l.busy
	}
	defer l.turns.Release(1)
	return work()
}
