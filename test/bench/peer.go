package main

import (
	"context"

	"golang.org/x/sync/errgroup"
)

const (
	delayerName = "delayer"
	builtInName = "built-in"
	asynqName   = "asynq"
	plainName   = "plain"
)

var (
	allPeers = []string{delayerName, builtInName, asynqName, plainName}
	starters = map[string]func(context.Context, *stage) (peer, error){
		delayerName: startDelayer, builtInName: startBuiltIn, asynqName: startAsynq, plainName: startPlain,
	}
)

// peer is one way to get messages into the target stream.
type peer interface {
	// submit returns once the jobs are stored. A scheduler delivers them at their due times; any
	// other peer has delivered them now.
	submit(context.Context, jobs) error
}

// scheduler is a peer that holds messages until they are due.
type scheduler interface {
	peer
	// cancel returns once the job is certainly cancelled.
	cancel(context.Context, job) error
	// pending counts what it holds, after all that was submitted or cancelled before.
	pending(context.Context) (int, error)
}

// resident is a scheduler on NATS alone.
type resident interface {
	scheduler
	// cancelAll cancels by publishing, with no answer for each.
	cancelAll(context.Context, jobs) error
	// holder is the process that knows what is due when.
	holder() *process
}

// callAll makes one call for each job, with a fixed number in flight.
func callAll(ctx context.Context, jobs jobs, call func(context.Context, job) error) error {
	group, ctx := errgroup.WithContext(ctx)
	queue := make(chan job)
	for range callers {
		group.Go(func() error {
			for j := range queue {
				if err := call(ctx, j); err != nil {
					return err
				}
			}
			return nil
		})
	}
	for j := range jobs {
		select {
		case queue <- j:
		case <-ctx.Done():
		}
	}
	close(queue)
	return group.Wait()
}
