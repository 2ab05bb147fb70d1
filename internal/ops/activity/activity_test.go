package activity

import (
	"testing"
	"time"
)

func TestAMeterForgetsASecondAnHourLaterButNotItsTotal(t *testing.T) {
	var m Meter
	for _, second := range []int64{1000, 1001, 1002, 1004, 1000 + KeptSeconds} {
		m.Add(second, &Counts{Scheduled: 1})
	}
	steps := m.Over(Span{From: 1000, Step: 2, Steps: 2})
	if steps[0].Scheduled != 1 || steps[1].Scheduled != 1 || m.Total().Scheduled != 5 {
		t.Fatalf("got steps of %d and %d, and %d in all", steps[0].Scheduled, steps[1].Scheduled, m.Total().Scheduled)
	}
	if got := m.Over(Span{From: 1000 + KeptSeconds, Step: 1, Steps: 1})[0].Scheduled; got != 1 {
		t.Fatalf("a second that reuses the slot of an hour ago counts %d, want 1", got)
	}
}

func TestAQuantileLiesInItsBucketAndNeverPastTheWorst(t *testing.T) {
	var l Lateness
	for range 98 {
		l.Observe(2 * time.Millisecond)
	}
	l.Observe(-time.Second)
	l.Observe(3 * time.Hour)
	if median := l.Quantile(0.5); median <= time.Millisecond || median > 2500*time.Microsecond {
		t.Errorf("the median is %v", median)
	}
	if worst := l.Quantile(1); worst != 3*time.Hour || l.Buckets[0] != 1 || l.Count() != 100 {
		t.Errorf("the worst is %v, of %+v", worst, l)
	}
	var one Lateness
	one.Observe(11 * time.Second)
	if one.Quantile(0.99) > 11*time.Second {
		t.Errorf("p99 of one delivery, 11 s late, is %v", one.Quantile(0.99))
	}
}
