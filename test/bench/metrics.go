package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// metric is one row of the table.
type metric int

const (
	none metric = iota
	steadyMedian
	steadyP99
	backlogP99
	fastP99
	burstRate
	burstFirst
	largeRate
	hotRate
	replicatedRate
	millionRate
	millionFirst
	bystanderP99
	scheduleRate
	cancelRate
	answeredRate
	holderMemory
	totalMemory
	restartTime
)

// targets say how many times better than each peer delayer is meant to be.
type targets map[string]float64

var rows = [...]struct {
	title, unit string
	targets     targets
	// against, if set, is the peers' metric that the ratio is taken to.
	against metric
}{
	steadyMedian:   {title: "Median lateness at 1,000/s", unit: "ms"},
	steadyP99:      {title: "p99 lateness at 1,000/s", unit: "ms", targets: targets{builtInName: 25}},
	backlogP99:     {title: "p99 lateness at 1,000/s, 1M more pending", unit: "ms", targets: targets{builtInName: 25}},
	fastP99:        {title: "p99 lateness at 10,000/s", unit: "ms", targets: targets{builtInName: 10}},
	burstRate:      {title: "Burst of 100,000", unit: perSecond, targets: targets{builtInName: 1.2, plainName: 0.8}},
	burstFirst:     {title: "Burst of 100,000, first message", unit: "ms"},
	largeRate:      {title: "Burst of 100,000, 4 KiB bodies", unit: perSecond},
	hotRate:        {title: "Burst of 100,000, one subject", unit: perSecond},
	replicatedRate: {title: "Burst of 100,000, three replicas", unit: perSecond},
	millionRate:    {title: "Burst of 1M", unit: perSecond, targets: targets{builtInName: 1.5, plainName: 0.8}},
	millionFirst:   {title: "Burst of 1M, first message", unit: "ms", targets: targets{builtInName: 100}},
	bystanderP99:   {title: "Burst of 1M, another subject's p99 lateness", unit: "ms", targets: targets{builtInName: 2}, against: steadyP99},
	scheduleRate:   {title: "Scheduling", unit: perSecond, targets: targets{builtInName: 1}},
	cancelRate:     {title: "Cancels by header", unit: perSecond, targets: targets{builtInName: 2}},
	answeredRate:   {title: "Answered cancels, 64 in flight", unit: perSecond, targets: targets{builtInName: 1}},
	holderMemory:   {title: "Memory for each of 1M pending, scheduler", unit: "B", targets: targets{builtInName: 3}},
	totalMemory:    {title: "Memory for each of 1M pending, in all", unit: "B", targets: targets{builtInName: 1}},
	restartTime:    {title: "Restart with 1M pending", unit: "s", targets: targets{builtInName: 3}},
}

// perSecond is the one unit of which more is better.
const perSecond = "per s"

// figures are what one run measured.
type figures map[metric]float64

func (f figures) String() string {
	var parts []string
	for m, row := range rows {
		if value, measured := f[metric(m)]; measured && metric(m) != none {
			parts = append(parts, fmt.Sprintf("%s: %s %s", row.title, number(value), row.unit))
		}
	}
	return strings.Join(parts, "; ")
}

type cell struct {
	metric metric
	peer   string
}

// samples are every run's figures, each list in ascending order.
type samples map[cell][]float64

func (s samples) add(peer string, f figures) {
	for m, value := range f {
		if m != none {
			s[cell{m, peer}] = append(s[cell{m, peer}], value)
			slices.Sort(s[cell{m, peer}])
		}
	}
}

// measured lists the metrics that delayer has a figure for.
func (s samples) measured() (metrics []metric) {
	for m := range rows {
		if s[cell{metric(m), delayerName}] != nil {
			metrics = append(metrics, metric(m))
		}
	}
	return metrics
}

// ratio is above 1 where delayer is better.
func (s samples) ratio(m metric, peer string) (ratio float64, known bool) {
	theirs := s[cell{cmp.Or(rows[m].against, m), peer}]
	if theirs == nil || s[cell{m, peer}] == nil {
		return 0, false
	}
	if ratio = median(theirs) / median(s[cell{m, delayerName}]); rows[m].unit == perSecond {
		ratio = 1 / ratio
	}
	return ratio, true
}

func median(sorted []float64) float64 {
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func number(value float64) string {
	switch {
	case value >= 10_000:
		return fmt.Sprintf("%.0fk", value/1000)
	case value >= 10:
		return fmt.Sprintf("%.0f", value)
	case value >= 2:
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.2f", value)
}
