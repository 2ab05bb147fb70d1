package service

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/api"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/tracker"
)

// peerPatience is how long to wait for some instance to follow a partition, as in a restart.
const peerPatience = time.Second

// query is a question for one partition. One of its fields is set.
type query struct {
	Get    *getQuery  `json:"get,omitempty"`
	Whole  *getQuery  `json:"whole,omitempty"`
	List   *listQuery `json:"list,omitempty"`
	Status bool       `json:"status,omitempty"`
}

// report is a partition's answer to a query.
type report struct {
	Messages []api.Message       `json:"messages,omitempty"`
	Whole    *api.ProcessRequest `json:"whole,omitempty"`
	More     bool                `json:"more,omitempty"`
	Status   *statusReport       `json:"status,omitempty"`
}

func (s *Service) querySubject(partition int) string { return s.Names.InPartition(partition, "query") }

func (s *Service) listenToPeers(ctx context.Context) error {
	sub, err := s.conn.Subscribe(s.answerSubject(s.Instance), s.onAnswer)
	if err != nil {
		return err
	}
	s.subs = append(s.subs, sub)
	if sub, err = s.conn.Subscribe(s.errandSubject(s.Instance), func(msg *nats.Msg) {
		s.serve(ctx, msg.Reply, "", msg.Data, typed(s.runErrand))
	}); err != nil {
		return err
	}
	s.subs = append(s.subs, sub)
	for partition := range s.Partitions {
		handle := typed(func(ctx context.Context, _ string, q query) (report, error) { return s.ask(ctx, partition, q) })
		sub, err := s.conn.QueueSubscribe(s.querySubject(partition), "followers", func(msg *nats.Msg) {
			s.serve(ctx, msg.Reply, "", msg.Data, handle)
		})
		if err != nil {
			return err
		}
		s.subs = append(s.subs, sub)
	}
	return nil
}

// ask puts a query to a partition, here or on another instance. The answer takes in every publish
// that was acknowledged before.
func (s *Service) ask(ctx context.Context, number int, q query) (r report, err error) {
	partition, isLocal := s.Partitions[number]
	switch {
	case !isLocal:
		return s.askPeer(ctx, number, q)
	case q.Get != nil:
		err = s.inspect(ctx, number, q.Get.Target, q.Get.into(&r))
	case q.Whole != nil:
		r.Whole, err = s.whole(ctx, partition, q.Whole)
	case q.List != nil:
		err = s.inspect(ctx, number, "", q.List.into(&r))
		r.fit(s.replyBudget())
	default:
		r.Status, err = s.statusOf(ctx, number, partition)
	}
	return r, err
}

func (s *Service) inspect(ctx context.Context, number int, target string, look func(*tracker.Tracker) bool) error {
	last, err := s.Log.Last(ctx, number, target)
	if err != nil {
		return err
	}
	if err := s.Partitions[number].Inspect(ctx, last, look); err != nil {
		return fmt.Errorf("partition %d is still reading the log; try again: %w", number, err)
	}
	return nil
}

func (s *Service) askPeer(ctx context.Context, partition int, q query) (report, error) {
	backoff := wait.Backoff{Min: 20 * time.Millisecond, Max: 200 * time.Millisecond}
	for started := time.Now(); ; {
		r, err := api.Call[report](ctx, s.conn, s.querySubject(partition), q)
		if !errors.Is(err, nats.ErrNoResponders) {
			return r, err
		}
		if time.Since(started) > peerPatience || !backoff.Sleep(ctx) {
			return r, fmt.Errorf("no running instance has partition %d; start the one whose index is %[1]d mod the instance count", partition)
		}
	}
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
