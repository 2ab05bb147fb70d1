package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// metric is something that is measured. Each has one row of the table.
type metric int

const (
	// none takes a figure that no row shows.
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
	schedulerMemory
	totalMemory
	diskUse
	idleCPU
	restartTime
	restartEach
	hugeSchedulerMemory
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
	shadowFilterRate
	singleRequestRate
	overlappedRequestRate
	unswappedP99
	swappingP99
	movedDelay
	unmovedP99
	besideMoveP99
	moveTime
	killedDelay
	peerTakeover
	replacementTakeover
	oneOffRate
	tickRate
	earlyMemory
	lastMemory
	earlyDisk
	lastDisk
	pausedMemory
	pausedP99
	resumedRate
	directRate
	headerSourceRate
	fieldSourceRate
	halfSourceRate
	measuredRoundTrip
	farFirstStart
	farStop
	farRestart
	farRate
	farHotRate
	killWorst
	killOutage
	killExcess
	killLeaderless
	killFailed
	rollWorst
	rollOutage
	rollExcess
	rollLeaderless
	rollFailed
	yardstick
	subjectsP99
	subjectsRate
	coreP99
	coreCalls
	unheardP99
	unheardCalls
	hotP99
	timeoutsP99
	bodiesP99
	bodiesRate
	slowP99
	slowRate
	blockingP99
	bareRestartP99
	blocksRestartP99
	blocksStop
	tagP99
	tagRecorded
	fillP99
	fillRate
	sourceP99
	listsP99
	listsGrowth
)

// aims says, for each column of the table, the ratio that delayer is meant to reach. In delayer's own
// column that is the ratio to the row's simplerCase.
type aims map[string]float64

// row describes a metric.
type row struct {
	title string
	unit  string
	aims  aims
	// atMost, if set, is the aim for a figure that is a ratio already.
	atMost float64
	// builtInCase, if set, is the built-in scheduler's metric to compare with, instead of this one.
	builtInCase metric
	// simplerCase, if set, is a smaller or easier case of delayer's own to compare with.
	simplerCase metric
}

// perSecond is the only unit for which more is better.
const perSecond = "per s"

// summaryRows are the rows that the performance page leads with.
var summaryRows = []metric{
	steadyP99, fastP99, millionRate, millionFirst, scheduleRate, answeredRate, cancelRate,
	schedulerMemory, totalMemory, diskUse, restartTime,
}

var rows = [...]row{
	steadyMedian: {title: "Median lateness at 1,000/s", unit: "ms"},
	steadyP99:    {title: "p99 lateness at 1,000/s", unit: "ms", aims: aims{builtInName: 25}},
	backlogP99: {
		title: "p99 lateness at 1,000/s, 1M more pending",
		unit:  "ms",
		aims:  aims{builtInName: 25},
	},
	askedP99: {
		title: "p99 lateness at 1,000/s with 1M more pending, while status, ls and /metrics are asked",
		unit:  "ms",
	},
	askedGrowth: {
		title: "Growth of the sidecar's memory while status, ls and /metrics are asked",
		unit:  "MB",
	},
	fastP99:        {title: "p99 lateness at 10,000/s", unit: "ms", aims: aims{builtInName: 10}},
	burstRate:      {title: "Burst of 100,000", unit: perSecond, aims: aims{builtInName: 1.2, plainName: 0.8}},
	burstFirst:     {title: "Burst of 100,000, first message", unit: "ms"},
	largeRate:      {title: "Burst of 100,000, 4 KiB bodies", unit: perSecond},
	hotRate:        {title: "Burst of 100,000, one subject", unit: perSecond},
	replicatedRate: {title: "Burst of 100,000, three replicas", unit: perSecond},
	millionRate:    {title: "Burst of 1M", unit: perSecond, aims: aims{builtInName: 1.5, plainName: 0.8}},
	millionFirst:   {title: "Burst of 1M, first message", unit: "ms", aims: aims{builtInName: 100}},
	bystanderP99: {
		title:       "Burst of 1M, another subject's p99 lateness",
		unit:        "ms",
		aims:        aims{builtInName: 2},
		builtInCase: steadyP99,
	},
	scheduleRate: {title: "Scheduling", unit: perSecond, aims: aims{builtInName: 1}},
	cancelRate:   {title: "Cancels by header", unit: perSecond, aims: aims{builtInName: 2}},
	recordedRate: {
		title:       "Cancels by header, until each is recorded in the bucket",
		unit:        perSecond,
		builtInCase: cancelRate,
	},
	answeredRate: {title: "Answered cancels, 64 in flight", unit: perSecond, aims: aims{builtInName: 1}},
	schedulerMemory: {
		title: "Memory for each of 1M pending, scheduler alone",
		unit:  "B",
		aims:  aims{builtInName: 3},
	},
	totalMemory: {title: "Memory for each of 1M pending, sidecar and server", unit: "B", aims: aims{builtInName: 1}},
	diskUse:     {title: "Disk for each of 1M pending", unit: "B"},
	idleCPU:     {title: "Idle sidecar with 1M pending", unit: "% of a core"},
	restartTime: {title: "Restart with 1M pending", unit: "s", aims: aims{builtInName: 3}},
	restartEach: {title: "Restart, for each of 1M pending", unit: "ns"},

	hugeSchedulerMemory: {
		title:       "Memory for each of 10M pending, scheduler alone",
		unit:        "B",
		simplerCase: schedulerMemory,
	},
	hugeTotalMemory: {title: "Memory for each of 10M pending, sidecar and server", unit: "B", simplerCase: totalMemory},
	hugeDiskUse:     {title: "Disk for each of 10M pending", unit: "B", simplerCase: diskUse},
	hugeIdleCPU:     {title: "Idle sidecar with 10M pending", unit: "% of a core", simplerCase: idleCPU},
	hugeRestartEach: {title: "Restart, for each of 10M pending", unit: "ns", simplerCase: restartEach},
	hugeP99:         {title: "p99 lateness at 1,000/s, 10M more pending", unit: "ms", simplerCase: backlogP99},
	watchedP99: {
		title: "p99 lateness at 1,000/s with 10M more pending, while the dashboard is open",
		unit:  "ms",
	},
	overviewTime: {title: "The dashboard with 10M pending, the overview's slowest answer", unit: "ms"},
	searchTime:   {title: "The dashboard with 10M pending, a search of every ID", unit: "ms"},

	fewRestart:     {title: "Restart with only 20 ever scheduled", unit: "ms"},
	emptiedRestart: {title: "Restart after 2M are cancelled, 20 left", unit: "ms", simplerCase: fewRestart},

	unfilteredRate: {title: "Burst of 100,000 in JSON, no processors", unit: perSecond},
	headerFilterRate: {
		title:       "Burst of 100,000 in JSON, a header filter",
		unit:        perSecond,
		simplerCase: unfilteredRate,
		aims:        aims{delayerName: 0.9},
	},
	bodyFilterRate: {
		title:       "Burst of 100,000 in JSON, a body filter",
		unit:        perSecond,
		simplerCase: unfilteredRate,
		aims:        aims{delayerName: 0.7},
	},
	shadowFilterRate: {
		title:       "Burst of 100,000 in JSON, a body filter in shadow mode",
		unit:        perSecond,
		simplerCase: unfilteredRate,
	},
	singleRequestRate: {title: "One subject through a 5 ms service, one request at a time", unit: perSecond},
	overlappedRequestRate: {
		title:       "One subject through a 5 ms service",
		unit:        perSecond,
		simplerCase: singleRequestRate,
		aims:        aims{delayerName: 20},
	},
	unswappedP99: {title: "p99 lateness at 1,000/s, no processors", unit: "ms"},
	swappingP99: {
		title:       "p99 lateness at 1,000/s, ten processor changes a second",
		unit:        "ms",
		simplerCase: unswappedP99,
		aims:        aims{delayerName: 0.67},
	},

	movedDelay: {
		title: "A handover with 1M pending, worst lateness in its partitions",
		unit:  "ms",
		aims:  aims{builtInName: 1},
	},
	unmovedP99: {title: "p99 lateness at 1,000/s on two instances with 1M pending", unit: "ms"},
	besideMoveP99: {
		title:       "A handover with 1M pending, p99 lateness in the other partitions",
		unit:        "ms",
		simplerCase: unmovedP99,
		aims:        aims{delayerName: 0.5},
	},
	moveTime:    {title: "A handover with 1M pending, from the command to its answer", unit: "s"},
	killedDelay: {title: "kill -9 with 1M pending, worst lateness in its partitions", unit: "s"},
	peerTakeover: {
		title:       "kill -9 with 100,000 pending, worst lateness with a peer",
		unit:        "ms",
		builtInCase: yardstick,
		aims:        aims{builtInName: 0.5},
	},
	replacementTakeover: {
		title:       "kill -9 with 100,000 pending, worst lateness with only a replacement",
		unit:        "ms",
		builtInCase: yardstick,
		aims:        aims{builtInName: 0.25},
	},

	oneOffRate: {title: "Burst of 100,000, before the series", unit: perSecond},
	tickRate: {
		title:       "100,000 series that come due together",
		unit:        perSecond,
		simplerCase: oneOffRate,
		aims:        aims{delayerName: 0.6},
	},
	earlyMemory: {title: "The sidecar's memory over their runs 16 to 25", unit: "MB"},
	lastMemory: {
		title:       "The sidecar's memory over their runs 41 to 50",
		unit:        "MB",
		simplerCase: earlyMemory,
		aims:        aims{delayerName: 0.9},
	},
	earlyDisk: {title: "Disk over their runs 16 to 25", unit: "MB"},
	lastDisk: {
		title:       "Disk over their runs 41 to 50",
		unit:        "MB",
		simplerCase: earlyDisk,
		aims:        aims{delayerName: 0.9},
	},
	pausedMemory: {title: "Memory for each of 1M overdue and paused, scheduler alone", unit: "B"},
	pausedP99:    {title: "p99 lateness at 1,000/s, 1M more overdue and paused", unit: "ms"},
	resumedRate:  {title: "Those 1M after the resume", unit: perSecond},

	directRate: {title: "Scheduling 200,000 in JSON, no source", unit: perSecond},
	headerSourceRate: {
		title:       "Taking 200,000 from a source, ID from a header",
		unit:        perSecond,
		simplerCase: directRate,
		aims:        aims{delayerName: 0.7},
	},
	fieldSourceRate: {
		title:       "Taking 200,000 from a source, ID from a JSON field",
		unit:        perSecond,
		simplerCase: directRate,
		aims:        aims{delayerName: 0.7},
	},
	halfSourceRate: {
		title:       "Taking 200,000 from a source, every other message of its origin",
		unit:        perSecond,
		simplerCase: directRate,
		aims:        aims{delayerName: 0.7},
	},

	measuredRoundTrip: {title: "From afar, the round trip", unit: "ms"},
	farFirstStart:     {title: "From afar, a first start with 256 partitions", unit: "round trips", atMost: 60},
	farStop:           {title: "From afar, a clean stop with 256 partitions", unit: "round trips"},
	farRestart:        {title: "From afar, a restart with 256 partitions", unit: "round trips", atMost: 60},
	farRate:           {title: "From afar, a burst of 100,000", unit: perSecond},
	farHotRate: {
		title:       "From afar, a burst of 100,000, one subject",
		unit:        perSecond,
		simplerCase: farRate,
		aims:        aims{delayerName: 0.5},
	},

	killWorst:      {title: "Worst lateness when the log's leader is killed", unit: "s"},
	killOutage:     {title: "Outage of plain publishers when the log's leader is killed", unit: "s"},
	killExcess:     {title: "Worst lateness beyond that outage when the log's leader is killed", unit: "s", atMost: 1},
	killLeaderless: {title: "Time in which no reader can start when the log's leader is killed", unit: "s"},
	killFailed:     {title: "Cancel requests that fail when the log's leader is killed", unit: "requests"},
	rollWorst:      {title: "Worst lateness when the servers restart in turn", unit: "s"},
	rollOutage:     {title: "Outage of plain publishers when the servers restart in turn", unit: "s"},
	rollExcess:     {title: "Worst lateness beyond that outage when the servers restart in turn", unit: "s", atMost: 1},
	rollLeaderless: {title: "Time in which no reader can start when the servers restart in turn", unit: "s"},
	rollFailed:     {title: "Cancel requests that fail when the servers restart in turn", unit: "requests"},

	yardstick:        {title: "The others' p99 lateness with no load (the yardstick, for built-in)", unit: "ms"},
	subjectsP99:      othersRow("500,000 come due, each on its own subject"),
	subjectsRate:     {title: "Those 500,000", unit: perSecond},
	coreP99:          othersRow("100,000 come due, each on its own core subject"),
	coreCalls:        {title: "JetStream API calls for those core subjects", unit: "calls"},
	unheardP99:       othersRow("100,000 subjects have no subscriber"),
	unheardCalls:     {title: "JetStream API calls for those subjects, in 20 s", unit: "calls"},
	hotP99:           othersRow("500,000 come due on one subject"),
	timeoutsP99:      othersRow("5,000 order timeouts a second are set, and 95% cancelled"),
	bodiesP99:        othersRow("1,000 bodies of up to 1 MiB come due"),
	bodiesRate:       {title: "Those 1,000 bodies", unit: perSecond},
	slowP99:          othersRow("1,200 bodies of 700 KB wait for a processor that takes 1 s"),
	slowRate:         {title: "Those bodies, through the processor", unit: perSecond},
	blockingP99:      othersRow("1M blocks are put"),
	bareRestartP99:   othersRow("the sidecar restarts with no blocks"),
	blocksRestartP99: othersRow("the sidecar restarts with 1M blocks"),
	blocksStop:       {title: "A clean stop with 1M blocks", unit: "ms"},
	tagP99:           othersRow("a tag of 500,000 is cancelled"),
	tagRecorded:      {title: "That cancel, until all its records are written", unit: "s"},
	fillP99: {
		title:       "The others' p99 lateness while 0.9 GB are scheduled without pacing",
		unit:        "ms",
		builtInCase: yardstick,
	},
	fillRate:    {title: "That fill, of 4 KiB bodies", unit: perSecond},
	sourceP99:   othersRow("a source takes 200,000, and then 5,000 a second"),
	listsP99:    othersRow("200 list requests at once are made of 50,000 pending"),
	listsGrowth: {title: "Growth of the sidecar's memory during those requests", unit: "MB"},
}

// othersRow describes the others' lateness beside a load. It is meant to be under the yardstick.
func othersRow(load string) row {
	title := "The others' p99 lateness while " + load
	return row{title: title, unit: "ms", builtInCase: yardstick, aims: aims{builtInName: 1}}
}

// String returns the metric's title and unit.
func (m metric) String() string { return rows[m].title + ", " + rows[m].unit }

// MarshalText names a metric by its title, so that a -keep file stays valid if the rows are reordered.
func (m metric) MarshalText() ([]byte, error) { //nolint:unparam // encoding.TextMarshaler
	return []byte(m.String()), nil
}

// UnmarshalText gives none for a title that no row has any more.
func (m *metric) UnmarshalText(text []byte) error { //nolint:unparam // encoding.TextUnmarshaler
	*m = none
	for candidate := range metric(len(rows)) {
		if candidate.String() == string(text) {
			*m = candidate
		}
	}
	return nil
}

// figures are the results of running a workload once for one peer.
type figures map[metric]float64

func (f figures) String() string {
	var parts []string
	for _, m := range slices.Sorted(maps.Keys(f)) {
		parts = append(parts, fmt.Sprintf("%s: %s %s", rows[m].title, number(f[m]), rows[m].unit))
	}
	return strings.Join(parts, "; ")
}
