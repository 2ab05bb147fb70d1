// Package metrics serves an instance's figures to Prometheus. Users' alerts and dashboards depend on
// the metrics' names, labels and buckets, so those must not change.
package metrics

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/nats-delayer/delayer/internal/ops/activity"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

const (
	// readTimeout bounds the gathering of one Reading.
	readTimeout = 3 * time.Second
	// maxScrapes is how many scrapes are served at once. Any more get status 503.
	maxScrapes = 4
)

// Reading holds an instance's figures for one scrape.
type Reading struct {
	// Name is the deployment's name, Version is delayer's version, and Instance is the instance's ID.
	Name     string
	Version  string
	Instance string

	Ready      bool
	Connected  bool
	Problems   int
	Activity   activity.Counts
	Processors api.ProcessorReport

	// Each of these is nil if the instance could not find it out. Its metrics are then left out of
	// the scrape, because a zero would be a false value.
	Fleet       *Fleet
	Backlog     *Backlog
	DeadLetters *uint64
	Sources     []api.Source
}

// Fleet describes how the deployment's partitions are shared.
type Fleet struct {
	// Partitions counts all partitions, and Owned counts those that this instance owns.
	Partitions int
	Owned      int
	// Instances counts the live instances, and Vacant counts the instance indexes that none holds.
	Instances int
	Vacant    int
}

// Backlog describes the messages in the partitions that this instance owns. So its counts of
// messages can be summed over all instances.
type Backlog struct {
	Pending int
	Overdue int
	// Paused counts the overdue messages that a pause holds back.
	Paused int
	// RateLimited counts the other overdue messages that wait for the turn of a rate limit with a key.
	RateLimited int
	// Refusing counts the subjects whose target refuses messages.
	Refusing int
	// Pauses counts the paused patterns.
	Pauses        int
	OldestOverdue time.Duration
	// Lag counts the messages of the log that the instance has not read yet.
	Lag uint64
	// IndexUsage is the fraction of --index-limit that the fullest partition uses.
	IndexUsage float64
}

// Handler serves delayer's metrics, along with the standard metrics of Go and of the process. It
// calls read once for each scrape.
func Handler(read func(context.Context) Reading) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collector{read: read},
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		MaxRequestsInFlight: maxScrapes,
		ErrorHandling:       promhttp.ContinueOnError,
	})
}

// collector implements prometheus.Collector.
type collector struct {
	read func(context.Context) Reading
}

// Describe sends no descriptions, because the set of metrics depends on the reading.
func (collector) Describe(chan<- *prometheus.Desc) {}

// Collect takes a reading, and sends its metrics.
func (c collector) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	reading := c.read(ctx)

	out := sink(metrics)
	collectInstance(out, &reading)
	collectActivity(out, &reading.Activity)
	collectLateness(out, &reading.Activity.Late)
	collectProcessors(out, &reading.Processors)
	if reading.Fleet != nil {
		collectFleet(out, reading.Fleet)
	}
	if reading.Backlog != nil {
		collectBacklog(out, reading.Backlog)
	}
	if reading.DeadLetters != nil {
		out.gauge("dead_letters", "Messages in the deployment's dead-letter stream.", float64(*reading.DeadLetters))
	}
	for _, source := range reading.Sources {
		collectSource(out, source)
	}
}

func collectSource(out sink, source api.Source) {
	labels := []string{"stream", source.Stream, "filter", source.Filter}
	out.gauge("source_lag_messages", "Messages in a source stream that have not been copied to the log yet.",
		float64(source.Lag), labels...)
	out.counter("source_missed_messages_total", "Messages of a source stream that never reached the log.",
		source.Missed, labels...)
	out.counter("source_fetched_messages_total", "Messages that the server did not copy, and that a sidecar fetched.",
		source.Fetched, labels...)
}

func collectInstance(out sink, r *Reading) {
	out.gauge("info", "Always 1. The labels give the deployment's name, delayer's version and the instance's ID.",
		1, "name", r.Name, "version", r.Version, "id", r.Instance)
	out.gauge("ready", "1 if /readyz answers 200, and otherwise 0.", oneIf(r.Ready))
	out.gauge("connected", "1 if the instance is connected to nats-server, and otherwise 0.", oneIf(r.Connected))
	out.gauge("problems", `Problems that "delayer status" reports for this instance.`, float64(r.Problems))
}

func collectActivity(out sink, counts *activity.Counts) {
	out.counter("scheduled_total", "Messages that were scheduled, including each run of a series.", counts.Scheduled)
	for state := model.Delivered; state <= model.Dead; state++ {
		out.counter("endings_total", "Messages that have ended, by their final state.",
			counts.Ended[state], "ending", state.String())
	}
	const retriesHelp = "Delivery attempts that have to be repeated, because the target refused or gave no clear answer."
	out.counter("retries_total", retriesHelp, counts.Refused, "cause", "refused")
	out.counter("retries_total", retriesHelp, counts.Unsure, "cause", "unsure")
	out.counter("claims_total", "Times that this instance has taken over a partition.", counts.Claims)
}

func collectLateness(out sink, late *activity.Lateness) {
	// Each of Prometheus's buckets includes all those below it.
	buckets := map[float64]uint64{}
	var cumulative uint64
	for i, bound := range activity.Bounds {
		cumulative += late.Buckets[i]
		buckets[bound.Seconds()] = cumulative
	}
	out.histogram("lateness_seconds", "Time from a message's due time until its target took it.",
		late.Count(), late.Seconds, buckets)
}

func collectProcessors(out sink, report *api.ProcessorReport) {
	out.gauge("processors_version", "The version of the processors that this instance runs.", float64(report.Version))
	const resultsHelp = "Calls in which a processor did not pass the message on, by result."
	for _, p := range report.Counts {
		out.counter("processor_calls_total", "Messages that a processor has seen.", p.Seen, "processor", p.Name)
		out.counter("processor_results_total", resultsHelp, p.Filtered, "processor", p.Name, "result", "filtered")
		out.counter("processor_results_total", resultsHelp, p.Deferred, "processor", p.Name, "result", "deferred")
		out.counter("processor_results_total", resultsHelp, p.Failed, "processor", p.Name, "result", "failed")
		out.counter("processor_unmatched_total", `Calls of a processor that were left out because its "when" was false.`,
			p.Unmatched, "processor", p.Name)
		if p.Shadow != nil {
			collectShadow(out, p.Name, p.Shadow)
		}
	}
}

// collectShadow uses metrics of its own, so that no alert on a processor's real results fires for a shadow.
func collectShadow(out sink, name string, counts *api.ShadowCounts) {
	count := func(result string, value uint64) {
		out.counter("processor_shadow_messages_total",
			"Messages that reached a processor in shadow mode, by what it would have done.",
			value, "processor", name, "result", result)
	}
	count("pass", counts.Seen-counts.Dropped-counts.Deferred-counts.Changed-counts.Failed)
	count(api.WouldDrop, counts.Dropped)
	count(api.WouldDefer, counts.Deferred)
	count(api.WouldChange, counts.Changed)
	count(api.WouldFail, counts.Failed)
	count("unmatched", counts.Unmatched)
	count("missed", counts.Missed)
}

func collectFleet(out sink, fleet *Fleet) {
	out.gauge("partitions", "Partitions in the deployment.", float64(fleet.Partitions))
	out.gauge("partitions_owned", "Partitions that this instance owns.", float64(fleet.Owned))
	out.gauge("instances", "Live instances in the deployment.", float64(fleet.Instances))
	out.gauge("vacant_indexes", "Instance indexes that no instance holds.", float64(fleet.Vacant))
}

func collectBacklog(out sink, backlog *Backlog) {
	out.gauge("pending", "Messages that have not ended.", float64(backlog.Pending))
	out.gauge("overdue", "Pending messages whose due time has passed.", float64(backlog.Overdue))
	out.gauge("overdue_paused", "Overdue messages that a pause holds back.", float64(backlog.Paused))
	out.gauge("overdue_rate_limited", "Overdue messages that wait for the turn of a rate limit with a key.",
		float64(backlog.RateLimited))
	out.gauge("oldest_overdue_seconds",
		"How long the oldest overdue message has been due, ignoring those that are paused or rate-limited.",
		backlog.OldestOverdue.Seconds())
	out.gauge("refusing_targets", "Subjects whose target refuses messages.", float64(backlog.Refusing))
	out.gauge("paused_patterns", "Subject patterns that are paused.", float64(backlog.Pauses))
	out.gauge("log_lag_messages", "Messages in the log that this instance has not read yet.", float64(backlog.Lag))
	out.gauge("index_usage_ratio", "The fraction of --index-limit that the fullest partition uses.", backlog.IndexUsage)
}
