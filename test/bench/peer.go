package main

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// The peers' names, as the -peers flag and the table have them.
const (
	delayerName  = "delayer"
	releasedName = "released"
	builtInName  = "built-in"
	asynqName    = "asynq"
	plainName    = "plain"
)

// peerStarters has the function that sets up each peer on a testbed whose servers are running.
var peerStarters = map[string]func(context.Context, *testbed) (peer, error){
	delayerName:  startDelayer,
	releasedName: startDelayer,
	builtInName:  startBuiltIn,
	asynqName:    startAsynq,
	plainName:    startPlain,
}

// peer is one way to get messages into the target stream.
type peer interface {
	// submit returns once the jobs are stored. A scheduler delivers them at their due times, and any
	// other peer has delivered them already.
	submit(context.Context, jobs) error
}

// scheduler is a peer that keeps messages until they are due.
type scheduler interface {
	peer
	// cancel returns once the job is certainly cancelled.
	cancel(context.Context, job) error
	// pending counts the messages that it keeps, after applying all earlier submits and cancels.
	pending(context.Context) (int, error)
}

// natsScheduler is a scheduler that needs no server but NATS.
type natsScheduler interface {
	scheduler
	// cancelAll cancels jobs by publishing, without getting an answer for each.
	cancelAll(context.Context, jobs) error
	// process returns the process that keeps track of what is due.
	process() *process
}

// callAll makes one call for each job, with a fixed number of calls in flight.
func callAll(ctx context.Context, jobs jobs, call func(context.Context, job) error) error {
	group, ctx := errgroup.WithContext(ctx)
	queue := make(chan job)
	for range callsInFlight {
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
