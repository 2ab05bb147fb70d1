package cancel

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/blockstore"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
)

const (
	// stepKeys is about how many keys a checker asks the server about at a time. The server drops the
	// requests of all its clients once 10,000 are waiting.
	stepKeys = 256
	// urgentKeys is how many of them urgent checks may take while others wait.
	urgentKeys = stepKeys * 3 / 4
	// stepLookups bounds a step whose lookups share their keys, or need none.
	stepLookups = 4 * stepKeys
	// keyCostWhileBehind holds a checker to 5,000 keys a second while the mirror is behind. Every message needs
	// lookups then, and a burst would take the server from the mirror and from its other clients.
	keyCostWhileBehind = time.Second / 5000
)

// checker makes the lookups of all the instance's partitions, so that their load on the server has one bound.
// It works in steps, and an urgent check waits only for the step that is under way.
//
// Any goroutine calls add, and bounds what it has waiting. run has a goroutine of its own.
type checker struct {
	finder *finder
	// work tells this checker's stalls from another's.
	work  stall.Work
	added wait.Signal

	mu sync.Mutex
	// These have the targets that wait for a lookup, oldest first.
	urgent, ordinary []question
}

// check is a blockstore.Check that is not done yet. Once it is added, it belongs to the checker's goroutine.
type check struct {
	blockstore.Check
	// abandoned is closed once nobody waits for the result.
	abandoned  <-chan struct{}
	unanswered int
	blocked    map[blockkey.Target]bool
}

// question is one target of a check.
type question struct {
	check  *check
	target blockkey.Target
}

func newChecker(f *finder, worker uint64) *checker {
	work := stall.Work{Failure: "cannot look up block keys, so the messages that they may match wait", Worker: worker}
	return &checker{finder: f, work: work, added: wait.NewSignal()}
}

// add queues checks, which are dropped if the context ends.
func (c *checker) add(ctx context.Context, checks []blockstore.Check) {
	var questions []question
	for _, asked := range checks {
		added := &check{Check: asked, abandoned: ctx.Done(), unanswered: len(asked.Targets)}
		for _, target := range asked.Targets {
			questions = append(questions, question{check: added, target: target})
		}
	}
	c.queue(questions)
}

func (c *checker) queue(questions []question) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, q := range questions {
		if q.check.Urgent {
			c.urgent = append(c.urgent, q)
		} else {
			c.ordinary = append(c.ordinary, q)
		}
		c.added.Raise()
	}
}

// run answers the checks until the context ends. A lookup that fails is made again in a later step.
func (c *checker) run(ctx context.Context) {
	backoff := wait.Backoff{Min: 10 * time.Millisecond, Max: 250 * time.Millisecond}
	for ctx.Err() == nil {
		started := time.Now()
		s := c.nextStep()
		if len(s.lookups) == 0 {
			select {
			case <-ctx.Done():
			case <-c.added:
			}
			continue
		}

		c.finder.confirm(ctx, s.lookups)
		failed, err := s.finish()
		c.queue(failed)
		c.work.Note(ctx, err)
		if err != nil {
			backoff.Sleep(ctx)
		} else {
			backoff.Reset()
		}
		if c.finder.mirror.isBehind.Load() {
			wait.Sleep(ctx, time.Duration(len(s.keys))*keyCostWhileBehind-time.Since(started))
		}
	}
}

// step is the lookups that are made together, with the question of each.
type step struct {
	questions []question
	lookups   []*lookup
	keys      map[string]bool
}

func (c *checker) nextStep() *step {
	s := &step{keys: map[string]bool{}}
	c.fill(s, &c.urgent, urgentKeys)
	c.fill(s, &c.ordinary, stepKeys)
	c.fill(s, &c.urgent, stepKeys)
	return s
}

// fill moves questions from a queue to a step, until the step has so many keys or is full.
func (c *checker) fill(s *step, queue *[]question, keys int) {
	for len(s.keys) < keys && len(s.lookups) < stepLookups*keys/stepKeys {
		q, exists := c.take(queue)
		if !exists {
			return
		}
		if wait.Closed(q.check.abandoned) {
			continue
		}
		l := c.finder.plan(q.target, time.Unix(0, q.check.At))
		s.questions = append(s.questions, q)
		s.lookups = append(s.lookups, l)
		for _, candidate := range l.candidates {
			s.keys[candidate.key] = true
		}
	}
}

func (c *checker) take(queue *[]question) (_ question, exists bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(*queue) == 0 {
		*queue = nil
		return question{}, false
	}
	first := (*queue)[0]
	(*queue)[0] = question{}
	*queue = (*queue)[1:]
	return first, true
}

// finish gives the results to their checks. It returns the questions whose lookups failed, and the first error.
func (s *step) finish() (failed []question, err error) {
	for i, l := range s.lookups {
		if l.err != nil {
			failed = append(failed, s.questions[i])
			err = cmp.Or(err, l.err)
			continue
		}
		s.questions[i].check.answer(l)
	}
	return failed, err
}

func (c *check) answer(l *lookup) {
	if l.blockedBy != "" {
		if c.blocked == nil {
			c.blocked = map[blockkey.Target]bool{}
		}
		c.blocked[l.target] = true
	}
	c.unanswered--
	if c.unanswered == 0 {
		c.Done(c.blocked)
	}
}

// needsScan reports whether a check is likely to need a scan of the bucket's keys.
func (f *finder) needsScan(c blockstore.Check) bool {
	return slices.ContainsFunc(c.Targets, func(target blockkey.Target) bool {
		_, incomplete := f.mirror.candidates(target)
		return incomplete && len(target.AllKeys()) == 0
	})
}
