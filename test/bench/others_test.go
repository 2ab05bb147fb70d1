package main

import (
	"regexp"
	"slices"
	"testing"
	"time"
)

// stalledOthers returns 100 s of others, of which those that are due in a period wait for its end.
func stalledOthers(start time.Time, stall period) *others {
	o := &others{batch: batch{count: 50_000, start: start, interval: othersInterval}}
	for j := range o.batch.jobs {
		stored := j.due()
		if !stored.Before(stall.from) && stored.Before(stall.to) {
			stored = stall.to
		}
		o.stored = append(o.stored, stored)
	}
	return o
}

func TestALongCalmPeriodDoesNotHideAShortStall(t *testing.T) {
	start := time.Now()
	stall := periodOf(start.Add(time.Second), 500*time.Millisecond)
	o := stalledOthers(start, stall)
	whole := periodOf(start, 100*time.Second)
	if diluted, highest := o.p99(whole), o.p99(stall, whole); diluted != 0 || highest != 496 {
		t.Errorf("the p99 is %g ms over the whole and %g ms with the stall's period, want 0 and 496", diluted, highest)
	}
}

func TestOnlyTheExcusedPartOfAWaitIsLeftOut(t *testing.T) {
	start := time.Now()
	stall := periodOf(start.Add(time.Second), 500*time.Millisecond)
	o := stalledOthers(start, stall)
	o.excuse(periodOf(stall.from, 400*time.Millisecond))
	if late := o.latenessIn(stall); slices.Min(late) != 0 || slices.Max(late) != 100*time.Millisecond {
		t.Errorf("the lateness is from %s to %s, want 0s to 100ms", slices.Min(late), slices.Max(late))
	}
}

func TestTheYardstickRunsWithAShapeAndOnlyThen(t *testing.T) {
	for only, want := range map[string][]string{
		"shape-tag": {yardstickName, "shape-tag"},
		"steady-1k": {"steady-1k"},
	} {
		o := &options{full: true, only: *regexp.MustCompile(only)}
		var got []string
		for _, w := range workloads {
			if o.selects(w) {
				got = append(got, w.name)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("-only %s selects %v, want %v", only, got, want)
		}
	}
}
