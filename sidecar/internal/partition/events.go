package partition

import (
	"context"
	"errors"
	"sync"

	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/dispatch"
	"github.com/nats-delayer/delayer/sidecar/internal/service"
)

// event is something that another goroutine tells the partition's goroutine.
//
// The queue of events has no limit of its own. Each sender has one: a batch, a fetch, a job or a record
// has one event outstanding, and the service limits the requests that wait.
type event interface{ isEvent() }

type (
	// granted says that the assignment has given the partition to this instance.
	granted struct{}
	// dispatchEvent carries an event for the dispatcher.
	dispatchEvent struct{ event dispatch.Event }
	// pageFetched carries a page of bodies for the body store.
	pageFetched struct{ page checkpoint.FetchedPage }
	// checkpointJobDone carries the result of the checkpointer's background job.
	checkpointJobDone struct{ result checkpoint.JobResult }
	// cancelsWritten says that the cancel records up to a position in the log are in the bucket, unless
	// err is set. recordedUpTo is as in cancelWriting.
	cancelsWritten struct {
		position     uint64
		recordedUpTo int64
		err          error
	}
	// recordRefused says that an attempt to write a record failed. The attempts go on.
	recordRefused struct {
		record *pendingRecord
		cause  error
	}
	// logChanged says that the log has lost the partition's last record, as after a restore.
	logChanged struct{ cause error }
	// waitRequested says that another goroutine waits for a condition.
	waitRequested struct{ waiter *waiter }
)

func (granted) isEvent()           {}
func (dispatchEvent) isEvent()     {}
func (pageFetched) isEvent()       {}
func (checkpointJobDone) isEvent() {}
func (cancelsWritten) isEvent()    {}
func (recordRefused) isEvent()     {}
func (logChanged) isEvent()        {}
func (waitRequested) isEvent()     {}

func (p *Partition) handle(e event) {
	switch e := e.(type) {
	case granted:
		p.onGranted()
	case dispatchEvent:
		// Even if the partition has just been lost, what a target answered is still logged and counted.
		p.dispatcher.Handle(e.event)
	case pageFetched:
		err := p.bodies.OnFetched(e.page)
		if p.ctx.Err() == nil {
			p.fail(err)
		}
		p.onBodiesAvailable()
	case checkpointJobDone:
		p.fail(p.checkpointer.OnJobDone(p.ctx, e.result, p.records.logFull))
		if loader := e.result.History(); loader != nil && p.Running() {
			p.onHistoryRead(loader)
		}
		if e.result.Adopted() {
			p.onBodiesAvailable()
		}
	case cancelsWritten:
		p.onCancelsWritten(e)
	case recordRefused:
		p.records.onRefused(e.record, e.cause)
	case logChanged:
		p.fail(e.cause)
	case waitRequested:
		p.waiters = append(p.waiters, e.waiter)
	}
}

// fail stops the partition with an error. It does nothing if err is nil. The first failure is kept,
// unless it only calls for a reload.
func (p *Partition) fail(err error) {
	if err != nil && (p.failure == nil || errors.Is(p.failure, checkpoint.ErrReload)) {
		p.failure = err
	}
}

func (p *Partition) onBodiesAvailable() {
	if p.Owns() {
		p.dispatcher.OnBodiesAvailable()
	}
}

func (p *Partition) postDispatchEvent(e dispatch.Event) { p.events.Put(dispatchEvent{event: e}) }

func (p *Partition) startFetch(fetch checkpoint.PageFetch) {
	p.goroutines.Go(func() { p.events.Put(pageFetched{page: fetch.Run(p.ctx)}) })
}

func (p *Partition) startCheckpointJob(job checkpoint.Job) {
	p.goroutines.Go(func() { p.events.Put(checkpointJobDone{result: job.Run(p.ctx)}) })
}

// await waits until a condition holds. It is for other goroutines than the partition's. The condition
// runs on the partition's goroutine, at each step, so it may use all of the partition's fields. It is
// not running when await returns.
//
// await fails with service.ErrMoved if the partition stops first.
func (p *Partition) await(ctx context.Context, condition func() bool) error {
	w := &waiter{condition: condition, met: make(chan struct{})}
	p.events.Put(waitRequested{waiter: w})
	select {
	case <-w.met:
		return nil
	case <-ctx.Done():
	case <-p.ctx.Done():
	}
	w.abandon()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return service.ErrMoved
}

// waiter is one call of await.
type waiter struct {
	condition func() bool
	met       chan struct{}

	// mu is held while the condition runs.
	mu        sync.Mutex
	abandoned bool
}

// check runs the condition, and reports whether the waiter is finished with.
func (w *waiter) check() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.abandoned {
		return true
	}
	if !w.condition() {
		return false
	}
	close(w.met)
	return true
}

func (w *waiter) abandon() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.abandoned = true
}
