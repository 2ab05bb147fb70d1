package turns

import (
	"sync"
	"time"
)

// After a claim or a change of the processors, the lines do not yet have all the messages that belong in them. A free
// turn would go to whichever subject was processed first. So the limits with a key expression give no turns while any
// partition regroups. The keys of the other limits have one subject each, which keeps its own order.

// maxRegroupWait is how long one partition's regrouping holds up the turns.
const maxRegroupWait = int64(time.Second)

// regrouping holds up the turns until it is ended, or until its time is over.
type regrouping struct{ until int64 }

// ExpectClaim says that a partition is about to be claimed. Call claimed once it has its share, or is given up.
func (l *Limiter) ExpectClaim() (claimed func()) {
	l.lock()
	defer l.unlock()
	r := &regrouping{}
	l.beginRegrouping(r)
	return sync.OnceFunc(func() {
		l.lock()
		defer l.unlock()
		l.endRegrouping(r)
	})
}

// Regrouped says that what was due in the share's partition has been through the processors of a generation.
func (s *Share) Regrouped(generation uint64) {
	l := s.limiter
	l.lock()
	defer l.unlock()
	if generation == l.generation {
		l.endRegrouping(&s.regrouping)
	}
}

func (l *Limiter) beginRegrouping(r *regrouping) {
	r.until = l.now + maxRegroupWait
	l.regroupings[r] = struct{}{}
	l.regroupUntil = max(l.regroupUntil, r.until)
}

func (l *Limiter) endRegrouping(r *regrouping) {
	delete(l.regroupings, r)
	wasHeldUp := l.regroupUntil > l.now
	l.regroupUntil = 0
	for other := range l.regroupings {
		l.regroupUntil = max(l.regroupUntil, other.until)
	}
	if wasHeldUp && l.regroupUntil <= l.now {
		l.serveAll()
	}
}
