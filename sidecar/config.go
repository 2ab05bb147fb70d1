package sidecar

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/processor"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/internal/wire/source"
	"github.com/nats-delayer/delayer/swap"
)

const (
	maxPatterns = 64
	maxSpan     = 365 * 24 * time.Hour
)

// Config is how a sidecar runs. Its zero value is the default deployment on which instances
// share the partitions as they come and go.
type Config struct {
	// Name names the streams, the buckets, and the API and dead-letter subjects. Default "DELAYER".
	Name string
	// Prefix is what publishers put in front of a target. Default "delay".
	Prefix string
	// Subjects are the targets that this deployment captures. Default ">".
	Subjects []string
	// AllowTargets, if set, are the only targets delivered to. It can admit "$KV.<bucket>.>".
	AllowTargets []string

	// Sources, if there are any, replace those that feed the log. With none, those stay as they are,
	// unless RemoveSources is set. They need nats-server 2.15.
	Sources       []Source
	RemoveSources bool

	// Partitions is fixed when the log is created. Zero means as many as the log has, or 16.
	Partitions int
	// Replicas is for the streams and buckets that the sidecar creates. Default 1.
	Replicas int
	// InstanceIndexes are those whose partitions this instance owns. With none it takes a free index.
	InstanceIndexes []int
	// InstanceCount and Mapping only seed what is stored, at a deployment's first start. By default the
	// count follows the running instances, and the mapping is "sticky"; the other one is "modulo".
	InstanceCount int
	Mapping       string

	// History is how long the ending of a message is remembered. Default 1 hour.
	History time.Duration
	// RetryFor is how long a target may refuse a message before it is dead-lettered. Default 24 hours.
	RetryFor time.Duration
	// TrimAfter is how long the log, and pages that are no longer needed, are kept after a checkpoint.
	// It should outlast the server's sync_interval. Default 5 minutes.
	TrimAfter time.Duration
	// IndexLimit is the bytes that one partition's pending messages and holds may take in memory.
	// Past it, new ones are dead-lettered. Default 2 GiB, which is about 17 million messages.
	IndexLimit int64

	// JSDomain or JSAPIPrefix reaches a JetStream that is not the connection's own.
	JSDomain, JSAPIPrefix string

	// Processors has the program's own steps and kinds. It serves one Run at a time.
	Processors *swap.Registry
	// ProcessorsFile, if set, is applied at the start unless a later version is stored, whenever it
	// changes, and on each signal of Reload. Settings in it are only for "delayer serve".
	ProcessorsFile string
	Reload         <-chan struct{}
	// HTTP, if set, serves the dashboard, /healthz, /readyz, /metrics and /reconfigure/{index}. Run closes it.
	HTTP net.Listener
	// HTTPToken, if set, is required for all but the health checks and the metrics. With none, only those are served off loopback.
	HTTPToken string
	// TuneGC lets the sidecar tune Go's garbage collector while it runs, as "delayer serve" does. That
	// affects the whole process. It does nothing if GOGC or GOMEMLIMIT is set.
	TuneGC bool
	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// OnReady, if set, is called once, when all of the instance's partitions are first dispatching.
	OnReady func()
}

// complete fills in the defaults and checks the rest.
func (c *Config) complete() (names.Deployment, error) {
	deployment, err := names.New(c.Name, c.Prefix)
	if err != nil {
		return deployment, err
	}
	if c.Mapping, err = fleet.ParseMapping(c.Mapping); err != nil {
		return deployment, err
	}
	c.Replicas = cmp.Or(c.Replicas, 1)
	c.History, c.RetryFor = cmp.Or(c.History, time.Hour), cmp.Or(c.RetryFor, 24*time.Hour)
	c.TrimAfter, c.IndexLimit = cmp.Or(c.TrimAfter, 5*time.Minute), cmp.Or(c.IndexLimit, 2<<30)
	c.Logger, c.Processors = cmp.Or(c.Logger, slog.Default()), cmp.Or(c.Processors, &swap.Registry{})
	if c.Subjects, c.AllowTargets = tidyList(c.Subjects), tidyList(c.AllowTargets); len(c.Subjects) == 0 {
		c.Subjects = []string{">"}
	}
	if c.JSDomain != "" && c.JSAPIPrefix != "" {
		return deployment, fmt.Errorf("both a JetStream domain, %q, and an API prefix, %q, are given; keep one", c.JSDomain, c.JSAPIPrefix)
	}
	for _, subject := range c.Subjects {
		if !names.IsPattern(subject) {
			return deployment, fmt.Errorf("subjects: %s is not a subject pattern; write one like orders.>", problem.Quote(subject))
		}
	}
	for _, pattern := range c.AllowTargets {
		if err := deployment.CheckAllowPattern(pattern); err != nil {
			return deployment, fmt.Errorf("allow-targets: %w", err)
		}
	}
	return deployment, cmp.Or(
		source.Check(c.sources(), source.Scope{Names: deployment, Subjects: c.Subjects, AllowTargets: c.AllowTargets}),
		within("partitions", cmp.Or(c.Partitions, 1), 1, fleet.MaxPartitions),
		within("replicas", c.Replicas, 1, provision.MaxReplicas),
		within("history", c.History, time.Second, maxSpan),
		within("retry-for", c.RetryFor, time.Millisecond, maxSpan),
		within("trim-after", c.TrimAfter, time.Nanosecond, maxSpan),
		within("index-limit, in bytes,", c.IndexLimit, 1000, 1e12),
		within("the number of subjects", len(c.Subjects), 1, maxPatterns),
		within("the number of allow-targets", len(c.AllowTargets), 0, maxPatterns),
	)
}

func within[T int | int64 | time.Duration](field string, value, low, high T) error {
	if value < low || value > high {
		return fmt.Errorf("%s is %v; use %v to %v", field, value, low, high)
	}
	return nil
}

func tidyList(values []string) []string {
	var tidy []string
	for _, value := range values {
		if value = strings.TrimSpace(value); value != "" && !slices.Contains(tidy, value) {
			tidy = append(tidy, value)
		}
	}
	return tidy
}

func (c *Config) registry() *processor.Registry { return (*processor.Registry)(c.Processors) }
