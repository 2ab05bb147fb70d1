package swap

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

	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	defaultTimeout = 5 * time.Second
	maxTimeout     = 5 * time.Minute
	// maxOverdue limits the calls of one processor that are still running after their timeout.
	maxOverdue = 1024
	// maxFailureBytes limits how much of a processor's error is kept.
	maxFailureBytes = 400
)

// origin says where a processor comes from, which decides how carefully it must be called.
type origin uint8

const (
	// userCode comes from the embedding program. It may ignore its context, and it may change the
	// message and then fail.
	userCode origin = iota
	// networkBuiltin waits for the network. It returns when its context ends, and changes the
	// message only if it succeeds.
	networkBuiltin
	// localBuiltin only computes. It limits its own running time, and changes the message only if
	// it succeeds.
	localBuiltin
)

// step is a processor in use, with its settings and its counts. Successive chains share a step for
// as long as its configuration stays the same. It is safe for concurrent use.
type step struct {
	name      string
	processor Processor
	subjects  []string
	onError   OnError
	timeout   time.Duration
	origin    origin
	// overlap is set for a networkBuiltin.
	overlap *overlap
	// limit is set for a rate limit.
	limit *rateLimit
	// when, if set, is a step that keeps the messages to which this step applies.
	when            *step
	deadLetterDrops bool
	// tally is set if the step runs in shadow mode. It then takes the place of the counts below.
	tally *shadowTally

	// config is the canonical form of the step's part of the config file. It is empty for a step
	// that was given to Swap.
	config string

	// refs counts the chains that have the step, and the calls to user code that are still running.
	refs atomic.Int64
	// onUnused, if set, is called when refs drops to zero.
	onUnused func()
	// overdue counts the calls that are still running after their timeout.
	overdue atomic.Int64

	seen, filtered, deferred, failed, unmatched atomic.Uint64
}

// newStep returns a step with no references, and fills in the defaults.
func newStep(spec Step, origin origin) *step {
	s := &step{
		name:      spec.Name,
		processor: spec.Processor,
		subjects:  slices.Clone(spec.Subjects),
		onError:   cmp.Or(spec.OnError, Dead),
		timeout:   cmp.Or(spec.Timeout, defaultTimeout),
		origin:    origin,
		limit:     newRateLimit(spec, origin),

		deadLetterDrops: spec.DeadLetterDrops,
	}
	if spec.Shadow {
		s.tally = &shadowTally{}
	}
	if spec.When != nil {
		condition := func(_ context.Context, msg *Message) (bool, error) { return spec.When(msg), nil }
		s.when = newStep(Step{Processor: ProcessorFunc(condition), Timeout: spec.Timeout}, userCode)
	}
	if origin == networkBuiltin {
		s.overlap = newOverlap(spec.Processor.(networkProcessor).Concurrency(), s.timeout)
	}
	return s
}

func (s *step) appliesTo(subject string) bool {
	return len(s.subjects) == 0 || names.MatchAny(s.subjects, subject)
}

func (s *step) isShadow() bool { return s.tally != nil }

// checkCondition evaluates the step's condition, which must be set. The result keeps the message if it is true.
func (s *step) checkCondition(ctx context.Context, msg *Message) result {
	// Whatever a program's condition changes is copied back to this copy, and goes no further.
	copied := *msg
	r := s.when.call(ctx, &copied)
	if r.err != nil {
		r.err = fmt.Errorf("when: %w", r.err)
	}
	return r
}

// counts returns what the step has done since it was built.
func (s *step) counts() api.ProcessorCounts {
	if s.isShadow() {
		return api.ProcessorCounts{Name: s.name, Shadow: s.tally.read()}
	}
	return api.ProcessorCounts{
		Name:      s.name,
		Seen:      s.seen.Load(),
		Filtered:  s.filtered.Load(),
		Deferred:  s.deferred.Load(),
		Failed:    s.failed.Load(),
		Unmatched: s.unmatched.Load(),
	}
}

func (s *step) ref() {
	s.refs.Add(1)
}

func (s *step) unref() {
	left := s.refs.Add(-1)
	if left == 0 && s.onUnused != nil {
		s.onUnused()
	}
}

// result is what a processor returned.
type result struct {
	keep bool
	err  error
}

// judge counts a result, and returns what should happen to the message. subject is the message's subject
// before the processor was called.
func (s *step) judge(r result, subject string, msg *Message, rules processing.Rules, shown redactor) processing.Outcome {
	s.seen.Add(1)
	if r.err != nil {
		return s.outcomeOfError(r.err, msg, rules, shown)
	}
	if !r.keep && !rules.Committed {
		s.filtered.Add(1)
		return s.outcomeOfDrop()
	}
	if msg.Subject != subject {
		if refusal := rules.Allowed(msg.Subject); refusal != nil {
			s.failed.Add(1)
			failure := problem.New(refusal.Code, "processor %q: %s", s.name, shown.refusal(msg, refusal))
			return processing.Outcome{Verdict: processing.Dead, Failure: failure}
		}
	}
	return processing.Outcome{Verdict: processing.Kept}
}

func (s *step) outcomeOfDrop() processing.Outcome {
	if !s.deadLetterDrops {
		return processing.Outcome{Verdict: processing.Filtered}
	}
	reason := problem.New(problem.ProcessorDropped,
		"processor %q dropped it; if that was wrong, change the processor, then retry the dead letter", s.name)
	return processing.Outcome{Verdict: processing.Dead, Failure: reason}
}

// outcomeOfError handles an error from the processor, which is a failure unless it came from Defer
// or Wait.
func (s *step) outcomeOfError(err error, msg *Message, rules processing.Rules, shown redactor) processing.Outcome {
	if postponed, ok := errors.AsType[*postponedError](err); ok {
		if rules.Committed {
			return processing.Outcome{Verdict: processing.Kept}
		}
		s.deferred.Add(1)
		outcome := processing.Outcome{Verdict: processing.Deferred, Until: postponed.until, ForTurn: postponed.forTurn}
		if postponed.wholeSubject {
			outcome.Verdict = processing.Waiting
		}
		return outcome
	}

	s.failed.Add(1)
	if s.onError == Pass {
		return processing.Outcome{Verdict: processing.Kept}
	}
	failure := problem.New(problem.ProcessorFailed, "processor %q: %s", s.name, shown.failure(msg, err))
	if s.onError == Retry {
		return processing.Outcome{Verdict: processing.Retrying, Failure: failure}
	}
	return processing.Outcome{Verdict: processing.Dead, Failure: failure}
}

// call calls a processor that does not wait for the network, with the protection that its origin needs.
func (s *step) call(ctx context.Context, msg *Message) result {
	if s.origin == localBuiltin {
		return s.callAndRecover(ctx, s.processor, msg)
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	return s.explainTimeout(ctx, s.callOnCopy(ctx, msg))
}

// explainTimeout names the step's timeout in the result of a call that ran out of time.
func (s *step) explainTimeout(ctx context.Context, r result) result {
	if errors.Is(r.err, context.DeadlineExceeded) && ctx.Err() != nil {
		r.err = fmt.Errorf("no result within its timeout of %s", s.timeout)
	}
	return r
}

// callAndRecover calls a processor, and returns a panic as an error.
func (s *step) callAndRecover(ctx context.Context, processor Processor, msg *Message) (r result) {
	defer func() {
		if cause := recover(); cause != nil {
			r.err = fmt.Errorf("panic: %w", &processing.ForeignError{Err: fmt.Errorf("%v", cause)})
		}
	}()
	r.keep, r.err = processor.Process(ctx, msg)
	if r.err != nil && s.origin == userCode {
		r.err = &processing.ForeignError{Err: r.err}
	}
	return r
}

// callOnCopy calls the processor with a copy of the message, on a goroutine of its own. The changes
// are copied back only if the processor succeeds. If the context ends first, the goroutine is left
// running, and can touch nothing but its copy.
func (s *step) callOnCopy(ctx context.Context, msg *Message) result {
	if s.overdue.Load() >= maxOverdue {
		return result{err: fmt.Errorf("%d of its calls have not returned after their timeout", maxOverdue)}
	}

	results := make(chan result, 1)
	copied := cloneMessage(msg)

	// The goroutine sets finished when the processor returns, and the caller sets it when it stops
	// waiting. If the caller is first, it counts the call as overdue and the goroutine takes it off.
	var finished atomic.Bool
	s.ref() // The processor must not be closed while the call is running.
	go func() {
		defer s.unref()
		results <- s.callAndRecover(ctx, s.processor, copied)
		wasOverdue := finished.Swap(true)
		if wasOverdue {
			s.overdue.Add(-1)
		}
	}()

	select {
	case r := <-results:
		if r.err == nil {
			copyChanges(msg, copied)
		}
		return r
	case <-ctx.Done():
		hasReturned := finished.Swap(true)
		if !hasReturned {
			s.overdue.Add(1)
		}
		return result{err: ctx.Err()}
	}
}

// cloneMessage returns a deep copy of a message. The copy's Header is never nil.
func cloneMessage(msg *Message) *Message {
	copied := *msg
	copied.Tags = slices.Clone(msg.Tags)
	copied.Body = bytes.Clone(msg.Body)
	copied.Header = make(nats.Header, len(msg.Header))
	for name, values := range msg.Header {
		copied.Header[name] = slices.Clone(values)
	}
	return &copied
}

// copyChanges copies the fields that a processor is allowed to change.
func copyChanges(to, from *Message) {
	to.Subject = from.Subject
	to.Body = from.Body
	to.Header = from.Header
	if to.Header == nil {
		to.Header = nats.Header{}
	}
}
