// Package metrics gives an instance's figures to Prometheus. Their names are a promise to users' alerts and dashboards.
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
	"github.com/nats-delayer/delayer/tracker"
)

const (
	patience   = 3 * time.Second
	maxScrapes = 4
)

// Reading is an instance as of one scrape. What it could not find out is nil, and is left out, since a zero would be false.
type Reading struct {
	Name, Version, Instance string
	Ready, Connected        bool
	Problems                int
	Activity                activity.Counts
	Processors              api.ProcessorReport

	Fleet       *Fleet
	Backlog     *Backlog
	DeadLetters *uint64
	Sources     []api.Source
}

// Fleet is the instance's place among the others.
type Fleet struct{ Partitions, Owned, Instances, Vacant int }

// Backlog is of the partitions that the instance owns, so it adds up over instances.
type Backlog struct {
	Pending, Overdue, Paused, Refusing, Pauses int
	OldestOverdue                              time.Duration
	Lag                                        uint64
	IndexUsage                                 float64
}

// Handler serves what read returns, and the usual figures of Go and of the process.
func Handler(read func(context.Context) Reading) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(read), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, ErrorHandling: promhttp.ContinueOnError})
}

type collector func(context.Context) Reading

// Describe says nothing, because which metrics there are depends on the reading.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (read collector) Collect(out chan<- prometheus.Metric) {
	ctx, stop := context.WithTimeout(context.Background(), patience)
	defer stop()
	r, to := read(ctx), sink(out)
	to.gauge("info", "The deployment's name, delayer's version, and the instance's ID.", 1, "name", r.Name, "version", r.Version, "id", r.Instance)
	to.gauge("ready", "Whether /readyz answers 200.", oneIf(r.Ready))
	to.gauge("connected", "Whether the instance is connected to nats-server.", oneIf(r.Connected))
	to.gauge("problems", "Problems that \"delayer status\" names for this instance.", float64(r.Problems))
	to.activity(&r.Activity)
	to.processors(&r.Processors)
	if f := r.Fleet; f != nil {
		to.gauge("partitions", "Partitions of the deployment.", float64(f.Partitions))
		to.gauge("partitions_owned", "Partitions that this instance dispatches.", float64(f.Owned))
		to.gauge("instances", "Live instances of the deployment.", float64(f.Instances))
		to.gauge("vacant_indexes", "Instance indexes that no instance holds.", float64(f.Vacant))
	}
	if b := r.Backlog; b != nil {
		to.gauge("pending", "Messages that have not ended.", float64(b.Pending))
		to.gauge("overdue", "Pending messages whose due time has passed.", float64(b.Overdue))
		to.gauge("overdue_paused", "Overdue messages that a pause holds back.", float64(b.Paused))
		to.gauge("oldest_overdue_seconds", "How long the oldest overdue message that is not paused has been due.", b.OldestOverdue.Seconds())
		to.gauge("refusing_targets", "Subjects whose target takes no messages.", float64(b.Refusing))
		to.gauge("paused_patterns", "Subject patterns that are paused.", float64(b.Pauses))
		to.gauge("log_lag_messages", "Messages of the log that this instance has yet to read.", float64(b.Lag))
		to.gauge("index_usage_ratio", "How much of --index-limit the fullest partition uses.", b.IndexUsage)
	}
	if r.DeadLetters != nil {
		to.gauge("dead_letters", "Messages in the deployment's dead-letter stream.", float64(*r.DeadLetters))
	}
	for _, source := range r.Sources {
		to.gauge("source_lag_messages", "Messages of a source that the log has yet to take.", float64(source.Lag), "stream", source.Stream, "filter", source.Filter)
	}
}

func (to sink) activity(c *activity.Counts) {
	to.counter("scheduled_total", "Messages taken in, and runs of series.", c.Scheduled)
	for state := tracker.Delivered; state <= tracker.Dead; state++ {
		to.counter("endings_total", "Messages that ended, by how.", c.Ended[state], "ending", state.String())
	}
	const retries = "Attempts to deliver that have to be repeated: the target refused, or it is unsure whether it did."
	to.counter("retries_total", retries, c.Refused, "cause", "refused")
	to.counter("retries_total", retries, c.Unsure, "cause", "unsure")
	to.counter("claims_total", "Partitions that this instance has taken over.", c.Claims)

	buckets, below := map[float64]uint64{}, uint64(0)
	for i, bound := range activity.Bounds {
		below += c.Late.Buckets[i]
		buckets[bound.Seconds()] = below
	}
	lateness := prometheus.NewDesc(prefix+"lateness_seconds", "From a message's due time until its target had it.", nil, nil)
	to <- prometheus.MustNewConstHistogram(lateness, c.Late.Count(), c.Late.Seconds, buckets)
}

func (to sink) processors(r *api.ProcessorReport) {
	to.gauge("processors_version", "The version of the processors that this instance runs.", float64(r.Version))
	for _, p := range r.Counts {
		to.counter("processor_calls_total", "Messages that a processor has seen.", p.Seen, "processor", p.Name)
		for result, count := range map[string]uint64{"filtered": p.Filtered, "deferred": p.Deferred, "failed": p.Failed} {
			to.counter("processor_results_total", "Calls of a processor that did not pass the message on.", count, "processor", p.Name, "result", result)
		}
	}
}
