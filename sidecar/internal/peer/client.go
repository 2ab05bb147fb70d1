package peer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
)

const (
	// statusRetryTimeout is how long a status query looks for an instance that can answer it. A
	// status is needed most when something is wrong, so it does not wait for a lease to expire.
	statusRetryTimeout = time.Second
	// livenessInterval is how often a waiting request checks that the other instance is still live.
	livenessInterval = 100 * time.Millisecond
)

// Client sends requests to partitions, wherever they are, and to instances. Its owner sets every
// field before the first call. After that it is safe for concurrent use.
type Client struct {
	Conn       *nats.Conn
	Names      names.Deployment
	InstanceID string
	// PartitionCount is the number of partitions in the deployment.
	PartitionCount int
	Fleet          *fleet.Member
	// Local answers without a network request when this instance follows the partition.
	Local LocalPartitions
}

// PartitionOf returns the partition that holds a target's messages.
func (c *Client) PartitionOf(target string) int { return c.Names.Partition(target, c.PartitionCount) }

// Query asks one partition, and asks again elsewhere if the partition moves. The report reflects
// every publish that the server acknowledged before the call.
func (c *Client) Query(ctx context.Context, partition int, q Query) (Report, error) {
	q.Partition = partition
	timeout := request.Timeout
	if q.Status {
		timeout = statusRetryTimeout
	}
	return askPartition(ctx, c, partition, timeout, func(instance string) (Report, error) {
		if instance == c.InstanceID {
			return c.Local.Query(ctx, q)
		}
		return callWhileLive(ctx, c.Fleet, instance, func(ctx context.Context) (Report, error) {
			return api.Call[Report](ctx, c.Conn, querySubject(c.Names, instance), q)
		})
	})
}

// QueryEach asks all partitions at once, and returns a report and an error for each partition.
func (c *Client) QueryEach(ctx context.Context, q Query) ([]Report, []error) {
	reports := make([]Report, c.PartitionCount)
	errs := make([]error, c.PartitionCount)
	var group sync.WaitGroup
	for partition := range reports {
		group.Go(func() { reports[partition], errs[partition] = c.Query(ctx, partition, q) })
	}
	group.Wait()
	return reports, errs
}

// QueryAll is like QueryEach, but fails with the error of the first partition that failed.
func (c *Client) QueryAll(ctx context.Context, q Query) ([]Report, error) {
	reports, errs := c.QueryEach(ctx, q)
	for _, err := range errs {
		if err != nil {
			return nil, err
		}
	}
	return reports, nil
}

// Export passes the body of an export request to a partition, and returns the partition's reply.
func (c *Client) Export(ctx context.Context, partition int, body []byte) ([]byte, error) {
	return askPartition(ctx, c, partition, request.Timeout, func(instance string) ([]byte, error) {
		if instance == c.InstanceID {
			return c.Local.Export(ctx, body)
		}
		return callWhileLive(ctx, c.Fleet, instance, func(ctx context.Context) ([]byte, error) {
			return api.CallRaw(ctx, c.Conn, exportSubject(c.Names, instance), body)
		})
	})
}

// askPartition calls ask with the instance that should answer for a partition. While the error is
// retryable and the timeout has not passed, it looks the instance up again and repeats the call.
func askPartition[Reply any](
	ctx context.Context, c *Client, partition int, timeout time.Duration, ask func(instance string) (Reply, error),
) (Reply, error) {
	backoff := wait.Backoff{Min: time.Millisecond, Max: 100 * time.Millisecond}
	started := time.Now()
	for {
		reply, err := ask(c.instanceFor(partition))
		if !IsRetryable(err) {
			return reply, err
		}
		if time.Since(started) > timeout || !backoff.Sleep(ctx) {
			// "delayer doctor" recognizes this problem by the words "has no instance to answer for it".
			return reply, fmt.Errorf("partition %d has no instance to answer for it yet: "+
				"its owner has stopped, or is still loading it; try again", partition)
		}
	}
}

// instanceFor chooses the instance to ask about a partition. It prefers this instance if that has
// caught up with the partition, then the owner, and then the next owner.
func (c *Client) instanceFor(partition int) string {
	if c.Local.IsCurrent(partition) {
		return c.InstanceID
	}
	slot := c.Fleet.Plan().Slots[partition]
	return cmp.Or(slot.Owner, slot.Next, c.InstanceID)
}

// IsRetryable reports whether an error means that the instance was absent, was busy, or does not
// follow the partition. Another attempt, perhaps at another instance, may then succeed.
func IsRetryable(err error) bool {
	if errors.Is(err, nats.ErrNoResponders) {
		return true
	}
	var apiErr *api.Error
	return errors.As(err, &apiErr) && (apiErr.Code == CodeMoved || apiErr.Code == request.ErrBusy.Code)
}

// callWhileLive makes a call to an instance. If that instance's lease expires first, it stops
// waiting and returns nats.ErrNoResponders.
func callWhileLive[Reply any](
	ctx context.Context, member *fleet.Member, instance string, call func(context.Context) (Reply, error),
) (Reply, error) {
	whileLive, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		for wait.Sleep(whileLive, livenessInterval) {
			if member.Gone(instance, 0) {
				stop()
			}
		}
	}()
	reply, err := call(whileLive)
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		err = nats.ErrNoResponders
	}
	return reply, err
}

// InstanceResult is one instance's part of a Broadcast.
type InstanceResult struct {
	Heartbeat assignment.Heartbeat
	// Indexes are the instance indexes that it holds.
	Indexes []int
	// Report is its reply, unless Err is set.
	Report InstanceReport
	Err    error
}

// Label names the instance in a message for an operator.
func (r *InstanceResult) Label() string {
	indexes := cmp.Or(assignment.Ranges(r.Indexes), "none")
	return fmt.Sprintf("instance %s (index %s, on %s)", r.Heartbeat.ID, indexes, r.Heartbeat.Host)
}

// Broadcast sends a request to every live instance, this one included, and returns the results in
// the order of the instance indexes. An instance whose lease expires before it replies is left out.
func (c *Client) Broadcast(ctx context.Context, r InstanceRequest, timeout time.Duration) []InstanceResult {
	ctx, stop := context.WithTimeout(ctx, timeout)
	defer stop()
	var results []InstanceResult
	for _, heartbeat := range c.Fleet.Live() {
		results = append(results, InstanceResult{Heartbeat: heartbeat, Indexes: c.Fleet.Plan().Indexes(heartbeat.ID)})
	}
	slices.SortStableFunc(results, func(a, b InstanceResult) int { return assignment.ByIndex(a.Indexes, b.Indexes) })

	var group sync.WaitGroup
	for i := range results {
		result := &results[i]
		group.Go(func() { result.Report, result.Err = c.askInstance(ctx, result.Heartbeat.ID, r) })
	}
	group.Wait()
	return slices.DeleteFunc(results, func(result InstanceResult) bool {
		return result.Err != nil && c.Fleet.Gone(result.Heartbeat.ID, 0)
	})
}

// askInstance repeats a request until the instance replies, its lease expires or the context ends.
func (c *Client) askInstance(ctx context.Context, instance string, r InstanceRequest) (InstanceReport, error) {
	for {
		report, err := callWhileLive(ctx, c.Fleet, instance, func(ctx context.Context) (InstanceReport, error) {
			return api.Call[InstanceReport](ctx, c.Conn, instanceRequestSubject(c.Names, instance), r)
		})
		if !IsRetryable(err) || c.Fleet.Gone(instance, 0) {
			return report, err
		}
		if !wait.Sleep(ctx, livenessInterval) {
			return report, err
		}
	}
}
