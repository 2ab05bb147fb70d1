package main

import (
	"cmp"
	"fmt"
	"math"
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
	askedP99
	askedGrowth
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
	recordedRate
	answeredRate
	holderMemory
	totalMemory
	diskUse
	idleCPU
	restartTime
	restartEach
	hugeHolderMemory
	hugeTotalMemory
	hugeDiskUse
	hugeIdleCPU
	hugeRestartEach
	hugeP99
	watchedP99
	overviewTime
	searchTime
	fewRestart
	emptiedRestart
	unfilteredRate
	headerFilterRate
	bodyFilterRate
	unswappedP99
	swappingP99
	movedDelay
	unmovedP99
	besideMoveP99
	moveTime
	killedDelay
	oneOffRate
	tickRate
	settledMemory
	lastMemory
	settledDisk
	lastDisk
	pausedMemory
	pausedP99
	resumedRate
)

// targets say how many times better than each peer delayer is meant to be.
type targets map[string]float64

var rows = [...]struct {
	title, unit string
	targets     targets
	// against, if set, is the peers' metric that the ratio is taken to.
	against metric
	// own, if set, is delayer's own smaller case, which this one is meant to be no worse than.
	own metric
}{
	steadyMedian:   {title: "Median lateness at 1,000/s", unit: "ms"},
	steadyP99:      {title: "p99 lateness at 1,000/s", unit: "ms", targets: targets{builtInName: 25}},
	backlogP99:     {title: "p99 lateness at 1,000/s, 1M more pending", unit: "ms", targets: targets{builtInName: 25}},
	askedP99:       {title: "p99 lateness at 1,000/s with 1M more pending, while status, ls and /metrics are asked", unit: "ms"},
	askedGrowth:    {title: "Growth of the sidecar's memory while status, ls and /metrics are asked", unit: "MB"},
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
	recordedRate:   {title: "Cancels by header, until each is recorded in the bucket", unit: perSecond, against: cancelRate},
	answeredRate:   {title: "Answered cancels, 64 in flight", unit: perSecond, targets: targets{builtInName: 1}},
	holderMemory:   {title: "Memory for each of 1M pending, scheduler", unit: "B", targets: targets{builtInName: 3}},
	totalMemory:    {title: "Memory for each of 1M pending, in all", unit: "B", targets: targets{builtInName: 1}},
	diskUse:        {title: "Disk for each of 1M pending", unit: "B"},
	idleCPU:        {title: "Idle sidecar with 1M pending", unit: "% of a core"},
	restartTime:    {title: "Restart with 1M pending", unit: "s", targets: targets{builtInName: 3}},
	restartEach:    {title: "Restart, for each of 1M pending", unit: "ns"},

	hugeHolderMemory: {title: "Memory for each of 10M pending, scheduler", unit: "B", own: holderMemory},
	hugeTotalMemory:  {title: "Memory for each of 10M pending, in all", unit: "B", own: totalMemory},
	hugeDiskUse:      {title: "Disk for each of 10M pending", unit: "B", own: diskUse},
	hugeIdleCPU:      {title: "Idle sidecar with 10M pending", unit: "% of a core", own: idleCPU},
	hugeRestartEach:  {title: "Restart, for each of 10M pending", unit: "ns", own: restartEach},
	hugeP99:          {title: "p99 lateness at 1,000/s, 10M more pending", unit: "ms", own: backlogP99},
	watchedP99:       {title: "p99 lateness at 1,000/s with 10M more pending, while the dashboard is open", unit: "ms"},
	overviewTime:     {title: "The dashboard with 10M pending, the overview's slowest answer", unit: "ms"},
	searchTime:       {title: "The dashboard with 10M pending, a search of every ID", unit: "ms"},

	fewRestart:     {title: "Restart with only 20 ever scheduled", unit: "ms"},
	emptiedRestart: {title: "Restart after 2M are cancelled, 20 left", unit: "ms", own: fewRestart},

	unfilteredRate:   {title: "Burst of 100,000 in JSON, no processors", unit: perSecond},
	headerFilterRate: {title: "Burst of 100,000 in JSON, a header filter", unit: perSecond, own: unfilteredRate, targets: targets{delayerName: 0.9}},
	bodyFilterRate:   {title: "Burst of 100,000 in JSON, a body filter", unit: perSecond, own: unfilteredRate, targets: targets{delayerName: 0.7}},
	unswappedP99:     {title: "p99 lateness at 1,000/s, no processors", unit: "ms"},
	swappingP99:      {title: "p99 lateness at 1,000/s, ten swaps a second", unit: "ms", own: unswappedP99, targets: targets{delayerName: 0.67}},

	movedDelay:    {title: "A planned move with 1M pending, worst lateness in its partitions", unit: "ms", targets: targets{builtInName: 1}},
	unmovedP99:    {title: "p99 lateness at 1,000/s on two instances with 1M pending", unit: "ms"},
	besideMoveP99: {title: "A planned move with 1M pending, p99 lateness in the other partitions", unit: "ms", own: unmovedP99, targets: targets{delayerName: 0.5}},
	moveTime:      {title: "A planned move with 1M pending, from the command to its answer", unit: "s"},
	killedDelay:   {title: "kill -9 with 1M pending, worst lateness in its partitions", unit: "s"},

	oneOffRate:    {title: "Burst of 100,000, before the series", unit: perSecond},
	tickRate:      {title: "100,000 series that tick together", unit: perSecond, own: oneOffRate, targets: targets{delayerName: 0.6}},
	settledMemory: {title: "The sidecar's memory over their ticks 16 to 25", unit: "MB"},
	lastMemory:    {title: "The sidecar's memory over their ticks 41 to 50", unit: "MB", own: settledMemory, targets: targets{delayerName: 0.9}},
	settledDisk:   {title: "Disk over their ticks 16 to 25", unit: "MB"},
	lastDisk:      {title: "Disk over their ticks 41 to 50", unit: "MB", own: settledDisk, targets: targets{delayerName: 0.9}},
	pausedMemory:  {title: "Memory for each of 1M overdue and paused, scheduler", unit: "B"},
	pausedP99:     {title: "p99 lateness at 1,000/s, 1M more overdue and paused", unit: "ms"},
	resumedRate:   {title: "Those 1M after the resume", unit: perSecond},
}

// MarshalText names a metric by its row, so that kept figures outlast a change in the rows' order.
func (m metric) MarshalText() ([]byte, error) { //nolint:unparam // encoding.TextMarshaler
	return []byte(rows[m].title + ", " + rows[m].unit), nil
}

// UnmarshalText makes none of a row that is gone.
func (m *metric) UnmarshalText(text []byte) error { //nolint:unparam // encoding.TextUnmarshaler
	*m = none
	for i, row := range rows {
		if row.title+", "+row.unit == string(text) {
			*m = metric(i)
		}
	}
	return nil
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
	// A row that is held against another is held against the built-in scheduler alone.
	if rows[m].against != none && peer != builtInName {
		return 0, false
	}
	return s.ratioTo(m, s[cell{cmp.Or(rows[m].against, m), peer}])
}

// ratioTo knows no ratio to or of zero, which an idle process's CPU time can be.
func (s samples) ratioTo(m metric, theirs []float64) (ratio float64, known bool) {
	ours := median(s[cell{m, delayerName}])
	if theirs == nil || min(ours, median(theirs)) <= 0 {
		return 0, false
	}
	if rows[m].unit == perSecond {
		return ours / median(theirs), true
	}
	return median(theirs) / ours, true
}

func median(sorted []float64) float64 {
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func number(value float64) string {
	switch size := math.Abs(value); {
	case size >= 10_000:
		return fmt.Sprintf("%.0fk", value/1000)
	case size >= 10:
		return fmt.Sprintf("%.0f", value)
	case size >= 2:
		return fmt.Sprintf("%.1f", value)
	case size < 0.1:
		return fmt.Sprintf("%.2g", value)
	}
	return fmt.Sprintf("%.2f", value)
}
