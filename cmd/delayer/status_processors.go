package main

import (
	"fmt"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

func isShadow(p api.ProcessorCounts) bool { return p.Shadow != nil }

func printProcessorCounts(t *table, processors []api.ProcessorCounts) {
	// While instances run different versions, one name can have both kinds of count.
	isOnlyShadow := func(p api.ProcessorCounts) bool { return isShadow(p) && p.Seen == 0 }
	enforced := slices.DeleteFunc(slices.Clone(processors), isOnlyShadow)
	if len(enforced) == 0 {
		return
	}
	t.row()
	t.row("PROCESSOR", "SEEN", "FILTERED", "DEFERRED", "FAILED", "UNMATCHED")
	for _, p := range enforced {
		printCounts(t, p.Name, p.Seen, p.Filtered, p.Deferred, p.Failed, p.Unmatched)
	}
}

func printShadowCounts(t *table, processors []api.ProcessorCounts) {
	if !slices.ContainsFunc(processors, isShadow) {
		return
	}
	t.row()
	t.row("SHADOW", "SEEN", "WOULD DROP", "DEFER", "CHANGE", "FAIL", "UNMATCHED", "MISSED")
	for _, p := range processors {
		if c := p.Shadow; c != nil {
			printCounts(t, p.Name, c.Seen, c.Dropped, c.Deferred, c.Changed, c.Failed, c.Unmatched, c.Missed)
		}
	}
}

func printCounts(t *table, name string, counts ...uint64) {
	cells := []string{name}
	for _, count := range counts {
		cells = append(cells, fmt.Sprint(count))
	}
	t.row(cells...)
}

func printShadowSamples(t *table, processors []api.ProcessorCounts) {
	hasSamples := func(p api.ProcessorCounts) bool { return isShadow(p) && len(p.Shadow.Samples) > 0 }
	if !slices.ContainsFunc(processors, hasSamples) {
		return
	}
	t.row()
	t.row("SHADOW", "WOULD", "SUBJECT", "ID", "ERROR")
	for _, p := range processors {
		if !hasSamples(p) {
			continue
		}
		for _, sample := range p.Shadow.Samples {
			t.row(p.Name, sample.Would, sample.Subject, sample.ID, sample.Error)
		}
	}
}
