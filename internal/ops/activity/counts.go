// Package activity counts what one instance does, in all and for each second of the last hour. It does no I/O.
package activity

import (
	"slices"
	"time"

	"github.com/nats-delayer/delayer/tracker"
)

// Bounds are the upper bounds of the buckets of lateness. One more bucket holds the rest.
var Bounds = [...]time.Duration{
	500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond,
	25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second, 30 * time.Second,
	time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour,
}

// Counts is what happened in some span of time.
type Counts struct {
	Scheduled uint64                   `json:"scheduled,omitempty"`
	Ended     [tracker.Dead + 1]uint64 `json:"ended,omitzero"`
	// Refused and Unsure count the attempts that have to be repeated.
	Refused uint64   `json:"refused,omitempty"`
	Unsure  uint64   `json:"unsure,omitempty"`
	Claims  uint64   `json:"claims,omitempty"`
	Late    Lateness `json:"late,omitzero"`
}

// Add takes in other counts.
func (c *Counts) Add(other *Counts) {
	c.Scheduled, c.Claims = c.Scheduled+other.Scheduled, c.Claims+other.Claims
	c.Refused, c.Unsure = c.Refused+other.Refused, c.Unsure+other.Unsure
	for i, n := range other.Ended {
		c.Ended[i] += n
	}
	for i, n := range other.Late.Buckets {
		c.Late.Buckets[i] += n
	}
	c.Late.Seconds, c.Late.Worst = c.Late.Seconds+other.Late.Seconds, max(c.Late.Worst, other.Late.Worst)
}

// Lateness is a histogram of deliveries. Seconds is their sum.
type Lateness struct {
	Buckets [len(Bounds) + 1]uint64 `json:"buckets"`
	Seconds float64                 `json:"seconds"`
	Worst   time.Duration           `json:"worst"`
}

// Observe counts one delivery.
func (l *Lateness) Observe(late time.Duration) {
	late = max(late, 0) // the instance only guesses the broker's time
	bucket, _ := slices.BinarySearch(Bounds[:], late)
	l.Buckets[bucket]++
	l.Seconds, l.Worst = l.Seconds+late.Seconds(), max(l.Worst, late)
}

// Count is the number of deliveries.
func (l *Lateness) Count() (count uint64) {
	for _, n := range l.Buckets {
		count += n
	}
	return count
}

// Quantile takes the deliveries in a bucket to be spread evenly over it.
func (l *Lateness) Quantile(q float64) time.Duration {
	rank, low := q*float64(l.Count()), time.Duration(0)
	for i, n := range l.Buckets {
		high := l.Worst
		if i < len(Bounds) {
			high = min(high, Bounds[i])
		}
		if n > 0 && rank <= float64(n) {
			return low + time.Duration(float64(high-low)*rank/float64(n))
		}
		rank, low = rank-float64(n), high
	}
	return l.Worst
}
