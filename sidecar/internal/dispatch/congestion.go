package dispatch

import "time"

// A record must follow the one before it, so a partition has one on its way at a time. Usually the next round goes
// through its barrier meanwhile. But if records are slow, as behind a flood of schedules, a message that comes due
// then waits for three of them: the one on its way, that of the round before it, and its own. So while records are
// much slower than barriers, rounds do not overlap. Each record then has all that was due when the last came back.

// slowRecord is the least time that a slow record takes.
const slowRecord = 30 * time.Millisecond

// roundTimes has how long a dispatcher's last barrier and last record took.
type roundTimes struct {
	barrier, record time.Duration
}

func (t roundTimes) recordsAreSlow() bool { return t.record > max(slowRecord, t.barrier*3/2) }

// waitsForRecord reports whether the next round is to be selected only when the record on its way has come back.
func (d *Dispatcher) waitsForRecord() bool { return d.proposal != nil && d.times.recordsAreSlow() }

// barrierWait returns how much longer a record with no releases should wait for the round that is at its barrier.
func (d *Dispatcher) barrierWait() time.Duration {
	if !d.times.recordsAreSlow() || d.batches.count(atBarrier) == 0 || d.batches.count(checked) > 0 {
		return 0
	}
	const longest = 250 * time.Millisecond
	return min(d.times.record, longest) - time.Since(d.barrierStarted)
}
