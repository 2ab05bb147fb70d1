package sidecar

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/budget"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/source"
	"github.com/nats-delayer/delayer/swap"
)

const (
	maxPatterns = 64
	maxSpan     = 365 * 24 * time.Hour
)

// Config says how a sidecar runs. Its zero value is the default deployment, whose instances share the
// partitions as they come and go.
//
// AllowTargets, History, RetryFor and IndexLimit belong to the deployment. Every instance goes by the
// stored values, and an instance's own replace those once no live instance has others.
type Config struct {
	// Name is the start of the names of the streams and buckets, and of the API and dead-letter subjects.
	// The default is "DELAYER".
	Name string
	// Prefix is what publishers put in front of a target subject. The default is "delay".
	Prefix string
	// Subjects are the target subjects that this deployment captures. The default is ">".
	Subjects []string
	// AllowTargets, if set, are the only subjects that messages are delivered to. It is also the way to
	// allow a KV bucket as a target, with "$KV.<bucket>.>".
	AllowTargets []string

	// Sources, if there are any, replace the sources that feed the log. With none, the log's sources stay
	// as they are, unless RemoveSources is set. Sources need nats-server 2.15.
	Sources       []Source
	RemoveSources bool

	// Partitions is fixed when the log is created. Zero means as many as the log has, or 16 for a new log.
	Partitions int
	// Replicas applies to the streams and buckets that the sidecar creates. Zero means as many as the
	// deployment has. A new deployment then gets 3 on a cluster, and 1 on a single server.
	Replicas int
	// MaxBytes is the storage that one replica of all the deployment's streams and buckets may take
	// together, at least 16 MiB. Each gets a share of it as its own limit. Zero sets no limits, and leaves
	// those that the streams have.
	MaxBytes int64
	// InstanceIndexes are the indexes whose partitions this instance owns. With none it takes a free index.
	InstanceIndexes []int
	// InstanceCount and Mapping are used only at a deployment's first start. After that the stored values
	// apply. By default the count follows the number of running instances. The mapping is "sticky", which
	// is the default, or "modulo".
	InstanceCount int
	Mapping       string

	// History is how long a message's final state is remembered. The default is 1 hour.
	History time.Duration
	// RetryFor is how long a target may refuse a message before the message is dead-lettered. The default
	// is 24 hours.
	RetryFor time.Duration
	// TrimAfter is how long the log, and pages that are no longer needed, are kept after a checkpoint.
	// It should be longer than the server's sync_interval. The default is 5 minutes.
	TrimAfter time.Duration
	// IndexLimit is how many bytes of memory one partition's pending messages and holds may take. Past it,
	// new ones are dead-lettered. The default is 2 GiB, which is about 17 million messages.
	IndexLimit int64

	// CoreRate and CoreByteRate are the most messages, and the most bytes, that the whole deployment sends
	// to core subscribers in a second. The defaults are 10,000 messages and 8 MiB. A negative value means
	// no limit. Deliveries to streams are never paced.
	CoreRate, CoreByteRate int64

	// JSDomain or JSAPIPrefix selects a JetStream other than the connection's own. Set at most one.
	JSDomain, JSAPIPrefix string

	// Processors has the program's own processors and kinds of processor. One Run at a time may use it.
	Processors *swap.Registry
	// ProcessorsFile, if set, is a config file whose processors are applied at the start, unless a later
	// version came from an operator or from the file of a live instance. They are applied again whenever the
	// file changes, and at each signal of Reload. Nothing is applied while a process has it open for writing.
	// The file's other settings are only for "delayer serve".
	ProcessorsFile string
	Reload         <-chan struct{}

	// HTTP, if set, serves the dashboard, /healthz, /readyz, /metrics and /reconfigure/{index}. Run closes it.
	HTTP net.Listener
	// HTTPToken, if set, is required for every route but the health checks and the metrics. With no token,
	// the other routes are served only on a loopback address.
	HTTPToken string
	// DashboardTokenFile is used if there is no HTTPToken and the connection to NATS has a login. The
	// dashboard then requires the token in this file, which Run creates, for its own user only, if it is
	// missing. With neither field, the dashboard of such a connection refuses every request.
	DashboardTokenFile string

	// TuneGC lets the sidecar tune Go's garbage collector while it runs, as "delayer serve" does. That
	// affects the whole process. It does nothing if GOGC or GOMEMLIMIT is set.
	TuneGC bool
	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// OnReady, if set, is called once, when the instance first dispatches all of its partitions.
	OnReady func()
}

// complete fills in the defaults, checks every field, and returns the deployment's names.
func (c *Config) complete() (names.Deployment, error) {
	deployment, err := names.New(c.Name, c.Prefix)
	if err != nil {
		return deployment, err
	}
	c.Mapping, err = assignment.ParseMapping(c.Mapping)
	if err != nil {
		return deployment, err
	}
	c.fillDefaults()
	if c.JSDomain != "" && c.JSAPIPrefix != "" {
		return deployment, fmt.Errorf("both a JetStream domain, %q, and an API prefix, %q, are given; keep one",
			c.JSDomain, c.JSAPIPrefix)
	}
	layout := c.layout(deployment)
	if err := layout.Clean(); err != nil {
		return deployment, err
	}
	c.Subjects = layout.SubjectsOrAll()
	if err := c.checkSubjects(deployment); err != nil {
		return deployment, err
	}
	return deployment, c.checkRanges()
}

// layout returns the fields that shape the streams.
func (c *Config) layout(deployment names.Deployment) streams.Layout {
	return streams.Layout{
		Names:      deployment,
		Subjects:   c.Subjects,
		Partitions: c.Partitions,
		Replicas:   c.Replicas,
		Budget:     budget.Budget(c.MaxBytes),
	}
}

func (c *Config) fillDefaults() {
	c.History = cmp.Or(c.History, time.Hour)
	c.RetryFor = cmp.Or(c.RetryFor, 24*time.Hour)
	c.TrimAfter = cmp.Or(c.TrimAfter, 5*time.Minute)
	c.IndexLimit = cmp.Or(c.IndexLimit, 2<<30)
	c.CoreRate = cmp.Or(c.CoreRate, 10_000)
	c.CoreByteRate = cmp.Or(c.CoreByteRate, 8<<20)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.Processors = cmp.Or(c.Processors, &swap.Registry{})
	c.AllowTargets = cleanList(c.AllowTargets)
}

// cleanList trims each value, and drops those that are empty or repeated.
func cleanList(values []string) []string {
	var clean []string
	for _, value := range values {
		value = strings.TrimSpace(value)
		if value != "" && !slices.Contains(clean, value) {
			clean = append(clean, value)
		}
	}
	return clean
}

func (c *Config) checkSubjects(deployment names.Deployment) error {
	for _, pattern := range c.AllowTargets {
		if err := deployment.CheckAllowPattern(pattern); err != nil {
			return fmt.Errorf("allow-targets: %w", err)
		}
	}
	return source.Check(c.sources(), source.Scope{Names: deployment, Subjects: c.Subjects, AllowTargets: c.AllowTargets})
}

// checkRanges returns the error of the first field that is out of its range.
func (c *Config) checkRanges() error {
	return cmp.Or(
		checkRange("history", c.History, time.Second, maxSpan),
		checkRange("retry-for", c.RetryFor, time.Millisecond, maxSpan),
		checkRange("trim-after", c.TrimAfter, time.Nanosecond, maxSpan),
		checkRange("index-limit, in bytes,", c.IndexLimit, 1000, 1e12),
		checkRange("the number of allow-targets", len(c.AllowTargets), 0, maxPatterns),
	)
}

func checkRange[T int | int64 | time.Duration](field string, value, low, high T) error {
	if value < low || value > high {
		return fmt.Errorf("%s is %v; use %v to %v", field, value, low, high)
	}
	return nil
}
