package tracker

import "time"

const (
	// maxWindow is how many of one lane's messages may be out at once.
	maxWindow  = 2048
	minBackoff = int64(10 * time.Millisecond)
	maxBackoff = int64(30 * time.Second)
)

// lane is the line of one target subject. It exists while it has a message, queued or out.
type lane struct {
	line
	subject string
	out     int
	// window falls to 1 when the target refuses, and grows by one with each message it takes.
	window int
	// notBefore sends the lane to the back after its turn, and parks it after a refusal.
	notBefore int64
	trouble   *trouble

	turn          place // its key in queue.turns; zero if it has none
	id            uint32
	stale, paused bool
}

// trouble is an unbroken run of refusals.
type trouble struct {
	since, last int64
	reason      string
}

// served gives the lanes that have waited longer their turn first.
func (q *queue) served(l *lane, now int64) { q.holdBack(l, max(l.notBefore, now)) }

// park holds a lane back for a quarter of the time that its target has been refusing.
func (q *queue) park(l *lane, now int64, fault *Fault) {
	if l.trouble == nil {
		l.trouble = &trouble{since: now}
		q.troubled.set(l.id, l)
	}
	if fault != nil {
		l.trouble.reason = fault.Text
	}
	l.trouble.last, l.window = now, 1
	q.holdBack(l, now+min(max((now-l.trouble.since)/4, minBackoff), maxBackoff))
}

func (q *queue) recover(l *lane, now int64) {
	l.window = min(l.window+1, maxWindow)
	if l.trouble != nil {
		l.trouble = nil
		q.troubled.delete(l.id)
		q.holdBack(l, now)
	}
}

// probeNow ends every backoff: a restart often follows a repair.
func (q *queue) probeNow(now int64) {
	for _, l := range q.troubled.m {
		q.holdBack(l, now)
	}
}

func (q *queue) holdBack(l *lane, until int64) {
	l.notBefore = until
	q.touch(l)
}
