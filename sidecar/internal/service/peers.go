package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/tracker"
)

// query is a question for one partition. One of its other fields is set.
type query struct {
	Partition int `json:"partition"`

	Get      *getQuery      `json:"get,omitempty"`
	Content  *contentQuery  `json:"content,omitempty"`
	List     *listQuery     `json:"list,omitempty"`
	Sweep    *sweepQuery    `json:"sweep,omitempty"`
	Known    *knownQuery    `json:"known,omitempty"`
	Pauses   bool           `json:"pauses,omitempty"`
	Status   bool           `json:"status,omitempty"`
	Forecast *forecastQuery `json:"forecast,omitempty"`
}

// report is a partition's answer to a query.
type report struct {
	Messages []api.Message   `json:"messages,omitempty"`
	Content  *content        `json:"content,omitempty"`
	More     bool            `json:"more,omitempty"`
	Swept    *swept          `json:"swept,omitempty"`
	Known    *known          `json:"known,omitempty"`
	Pauses   []tracker.Pause `json:"pauses,omitempty"`
	Status   *statusReport   `json:"status,omitempty"`
	Forecast []int           `json:"forecast,omitempty"`
}

func (s *Service) querySubject(instance string) string {
	return s.Names.Inner("query", "for", instance)
}

func (s *Service) listenToPeers(ctx context.Context) error {
	serving := func(handle handler) nats.MsgHandler {
		return func(msg *nats.Msg) { s.serve(ctx, msg.Reply, "", msg.Data, handle) }
	}
	for subject, handle := range map[string]nats.MsgHandler{
		s.answerSubject(s.Instance): s.onAnswer,
		s.errandSubject(s.Instance): serving(typed(s.runErrand)),
		s.exportSubject(s.Instance): serving(s.exportForPeer),
		s.querySubject(s.Instance):  serving(typed(func(ctx context.Context, _ string, q query) (report, error) { return s.askHere(ctx, q) })),
	} {
		sub, err := s.conn.Subscribe(subject, handle)
		if err != nil {
			return err
		}
		s.subs = append(s.subs, sub)
	}
	return nil
}

func (s *Service) partitionOf(target string) int {
	return s.Names.Partition(target, s.Log.Partitions())
}

// ask puts a query to a partition, wherever that is, and follows it if it moves. The answer takes in
// every publish that was acknowledged before.
func (s *Service) ask(ctx context.Context, number int, q query) (report, error) {
	q.Partition = number
	patience := requestTimeout
	if q.Status {
		// A status is wanted most when something is wrong, so it does not wait out a lease.
		patience = statusPatience
	}
	return pursue(ctx, s, number, patience, func(instance string) (report, error) {
		if instance == s.Instance {
			return s.askHere(ctx, q)
		}
		return askPeer[report](ctx, s, instance, s.querySubject(instance), q)
	})
}

// pursue tries the instance that answers for a partition, until one does.
func pursue[Reply any](ctx context.Context, s *Service, number int, patience time.Duration, try func(instance string) (Reply, error)) (Reply, error) {
	backoff := wait.Backoff{Min: time.Millisecond, Max: 100 * time.Millisecond}
	for started := time.Now(); ; {
		reply, err := try(s.answerer(number))
		if !isElsewhere(err) {
			return reply, err
		}
		if time.Since(started) > patience || !backoff.Sleep(ctx) {
			return reply, fmt.Errorf("partition %d has no instance to answer for it yet: its owner has stopped, or is still loading it; try again", number)
		}
	}
}

func (s *Service) answerer(number int) (instance string) {
	if _, current := s.Partition(number); current {
		return s.Instance
	}
	slot := s.Fleet.Plan().Slots[number]
	return cmp.Or(slot.Owner, slot.Next, s.Instance)
}

// isElsewhere reports whether an instance that was asked did nothing, and another try may do.
func isElsewhere(err error) bool {
	var refusal *api.Error
	return errors.Is(err, nats.ErrNoResponders) || errors.As(err, &refusal) && (refusal.Code == ErrMoved.Code || refusal.Code == codeBusy)
}

func askPeer[Reply, Request any](ctx context.Context, s *Service, instance, subject string, request Request) (Reply, error) {
	return callPeer(ctx, s, instance, func(ctx context.Context) (Reply, error) { return api.Call[Reply](ctx, s.conn, subject, request) })
}

// callPeer gives up on an instance whose lease runs out meanwhile.
func callPeer[Reply any](ctx context.Context, s *Service, instance string, call func(context.Context) (Reply, error)) (Reply, error) {
	whileLive, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		for wait.Sleep(whileLive, livenessCheck) {
			if s.Fleet.Gone(instance, 0) {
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

func (s *Service) askHere(ctx context.Context, q query) (r report, err error) {
	partition, _ := s.Partition(q.Partition)
	inspect := func(target string, look func(*tracker.Tracker) bool) error {
		last, err := s.Log.Last(ctx, q.Partition, target)
		if err != nil {
			return err
		}
		if err := partition.Inspect(ctx, last, look); err != nil {
			return fmt.Errorf("partition %d is still reading the log; try again: %w", q.Partition, err)
		}
		return nil
	}
	switch {
	case partition == nil:
		err = ErrMoved
	case q.Get != nil:
		err = inspect(q.Get.Target, q.Get.into(&r))
	case q.Content != nil:
		r.Content, err = q.Content.fetch(ctx, partition, s.replyBudget()/2)
	case q.List != nil:
		err = inspect("", q.List.into(&r))
		r.fit(s.replyBudget())
	case q.Sweep != nil:
		err = inspect("", q.Sweep.into(&r))
	case q.Forecast != nil:
		err = inspect("", q.Forecast.into(&r))
	case q.Known != nil:
		err = inspect("", q.Known.into(&r))
	case q.Pauses:
		err = inspect("", func(t *tracker.Tracker) bool { r.Pauses = t.Pauses(); return true })
	default:
		r.Status, err = s.statusOf(ctx, q.Partition, partition)
	}
	return r, err
}

// askAll returns each partition's report or error.
func (s *Service) askAll(ctx context.Context, q query) ([]report, []error) {
	reports, errs := make([]report, s.Log.Partitions()), make([]error, s.Log.Partitions())
	var group sync.WaitGroup
	for partition := range reports {
		group.Go(func() { reports[partition], errs[partition] = s.ask(ctx, partition, q) })
	}
	group.Wait()
	return reports, errs
}
