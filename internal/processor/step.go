package processor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/names"
)

const (
	defaultTimeout = 5 * time.Second
	maxTimeout     = 5 * time.Minute
	// maxOverdue bounds the calls of one processor that go on after their timeout.
	maxOverdue = 1024
)

// trust is how far a processor can be relied on.
type trust uint8

const (
	// A foreign one may overstay, and may have changed the message before it fails.
	foreign trust = iota
	// A waiting one heeds its context, and changes a message only when it succeeds.
	waiting
	// A computing one is like that, and bounds its own time.
	computing
)

// step is a processor's instance, which chains share for as long as its configuration stays the same.
type step struct {
	Step
	trust     trust
	canonical string
	// users counts the chains and the overdue calls that have it. After the last, closed is called.
	users, overdue atomic.Int64
	closed         func()

	seen, filtered, deferred, failed atomic.Uint64
}

func newStep(s Step, trust trust) *step {
	s.Subjects, s.OnError, s.Timeout = slices.Clone(s.Subjects), cmp.Or(s.OnError, Dead), cmp.Or(s.Timeout, defaultTimeout)
	return &step{Step: s, trust: trust}
}

func (s *step) covers(subject string) bool {
	return len(s.Subjects) == 0 || names.MatchAny(s.Subjects, subject)
}

func (s *step) release() {
	if s.users.Add(-1) == 0 && s.closed != nil {
		s.closed()
	}
}

// gated is a processor that takes only so many calls at once. The wait for a turn is no part of its timeout.
type gated interface {
	Acquire(ctx context.Context, calls int64) error
	Release(calls int64)
}

func (s *step) run(ctx context.Context, msg *Message) (keep bool, err error) {
	if s.trust == computing {
		return s.call(ctx, msg)
	}
	if g, isGated := s.Processor.(gated); isGated && s.trust == waiting {
		if err := g.Acquire(ctx, 1); err != nil {
			return false, err
		}
		defer g.Release(1)
	}
	ctx, stop := context.WithTimeout(ctx, s.Timeout)
	defer stop()
	if s.trust == waiting {
		keep, err = s.call(ctx, msg)
	} else {
		keep, err = s.callAside(ctx, msg)
	}
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
		err = fmt.Errorf("no result within its timeout of %s", s.Timeout)
	}
	return keep, err
}

func (s *step) call(ctx context.Context, msg *Message) (keep bool, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return s.Processor.Process(ctx, msg)
}

// callAside works on a copy, on a goroutine that can be left behind.
func (s *step) callAside(ctx context.Context, msg *Message) (bool, error) {
	if s.overdue.Load() >= maxOverdue {
		return false, fmt.Errorf("%d of its calls have not returned after their timeout", maxOverdue)
	}
	draft := *msg
	draft.Tags, draft.Body, draft.Header = slices.Clone(msg.Tags), bytes.Clone(msg.Body), make(nats.Header, len(msg.Header))
	for name, values := range msg.Header {
		draft.Header[name] = slices.Clone(values)
	}
	var keep bool
	var decided atomic.Bool
	returned := make(chan error, 1)
	s.users.Add(1)
	go func() {
		defer s.release()
		var err error
		keep, err = s.call(ctx, &draft)
		if returned <- err; decided.Swap(true) {
			s.overdue.Add(-1)
		}
	}()
	select {
	case err := <-returned:
		if err == nil {
			if msg.Subject, msg.Header, msg.Body = draft.Subject, draft.Header, draft.Body; msg.Header == nil {
				msg.Header = nats.Header{}
			}
		}
		return keep, err
	case <-ctx.Done():
		if !decided.Swap(true) {
			s.overdue.Add(1)
		}
		return false, ctx.Err()
	}
}
