// Package activity counts what one instance does, both in total and for each second of the last
// hour. The totals feed the Prometheus metrics, and the seconds feed the dashboard's charts. The
// package does no I/O.
package activity

import (
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// Bounds are the upper bounds of the buckets of a [Lateness]. One more bucket holds what is later.
var Bounds = [...]time.Duration{
	500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second, 30 * time.Second,
	time.Minute, 5 * time.Minute, 15 * time.Minute,
	time.Hour,
}

// Counts is what happened during some period. Instances send it to each other as JSON.
type Counts struct {
	// Scheduled counts the messages that were accepted, and the runs of series.
	Scheduled uint64 `json:"scheduled,omitempty"`
	// Ended counts the messages that ended, by their final state.
	Ended model.StateCounts `json:"ended,omitzero"`
	// Refused and Unsure count the delivery attempts that have to be repeated, because the target
	// refused the message or because it gave no clear answer.
	Refused uint64 `json:"refused,omitempty"`
	Unsure  uint64 `json:"unsure,omitempty"`
	// Claims counts the times that the instance took over a partition.
	Claims uint64   `json:"claims,omitempty"`
	Late   Lateness `json:"late,omitzero"`
}

// Add adds other to c.
func (c *Counts) Add(other *Counts) {
	c.Scheduled += other.Scheduled
	for state, count := range other.Ended {
		c.Ended[state] += count
	}
	c.Refused += other.Refused
	c.Unsure += other.Unsure
	c.Claims += other.Claims
	c.Late.add(&other.Late)
}

// Lateness is a histogram of how long after their due time messages were delivered.
type Lateness struct {
	// Buckets counts the deliveries in each range of [Bounds]. The counts are not cumulative.
	Buckets [len(Bounds) + 1]uint64 `json:"buckets"`
	// Seconds is the sum of all the deliveries' lateness, and Worst is the maximum.
	Seconds float64       `json:"seconds"`
	Worst   time.Duration `json:"worst"`
}

// Observe counts one delivery.
func (l *Lateness) Observe(late time.Duration) {
	// An instance only estimates the broker's time, so a delivery can appear to be early.
	late = max(late, 0)
	bucket, _ := slices.BinarySearch(Bounds[:], late)
	l.Buckets[bucket]++
	l.Seconds += late.Seconds()
	l.Worst = max(l.Worst, late)
}

func (l *Lateness) add(other *Lateness) {
	for bucket, count := range other.Buckets {
		l.Buckets[bucket] += count
	}
	l.Seconds += other.Seconds
	l.Worst = max(l.Worst, other.Worst)
}

// Count returns the number of deliveries.
func (l *Lateness) Count() uint64 {
	var total uint64
	for _, count := range l.Buckets {
		total += count
	}
	return total
}

// Quantile estimates the lateness that the fraction q of the deliveries did not exceed. It assumes
// that a bucket's deliveries are spread evenly over the bucket, and never returns more than Worst.
func (l *Lateness) Quantile(q float64) time.Duration {
	// rank is the position of the wanted delivery, counted from the start of the current bucket.
	rank := q * float64(l.Count())
	var low time.Duration
	for bucket, count := range l.Buckets {
		high := l.Worst
		if bucket < len(Bounds) {
			high = min(high, Bounds[bucket])
		}
		if count > 0 && rank <= float64(count) {
			return low + time.Duration(float64(high-low)*rank/float64(count))
		}
		rank -= float64(count)
		low = high
	}
	return l.Worst
}
