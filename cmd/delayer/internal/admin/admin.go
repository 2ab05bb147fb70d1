// Package admin describes and creates a deployment's streams ahead of its first sidecar, for
// "delayer provision". It prints nothing.
package admin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/buckets"
	"github.com/nats-delayer/delayer/internal/natsx/denial"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/jetstream"
)

// Streams says which streams are wanted.
type Streams struct {
	Deployment jetstream.Deployment
	// Groups adds the bucket of the consumer groups.
	Groups bool
}

// Report is the result of Apply.
type Report struct {
	Streams []Stream `json:"streams"`
}

// Stream is a stream or bucket as Apply has left it.
type Stream struct {
	Name     string `json:"name"`
	Replicas int    `json:"replicas"`
	// MaxBytes is -1 if there is no limit.
	MaxBytes int64 `json:"max_bytes"`
	// Result is "created", "updated" or "unchanged".
	Result string `json:"result"`
}

// Configs returns the config of each stream. It does no I/O.
func (s Streams) Configs() ([]natsjs.StreamConfig, error) {
	configs, err := s.Deployment.StreamConfigs()
	if err != nil || !s.Groups {
		return configs, err
	}
	layout, err := s.Deployment.Layout(private.Key{})
	return append(configs, groupsSpec(layout).Config), err
}

func groupsSpec(layout streams.Layout) provision.Spec {
	return provision.BucketSpec(buckets.GroupsConfig(layout))
}

// Apply does to the streams what a starting sidecar does: it creates those that are missing, checks the others,
// and sets their limits. timeout limits the work on each stream.
func (s Streams) Apply(ctx context.Context, js natsjs.JetStream, timeout time.Duration, logger *slog.Logger) (Report, error) {
	if err := jetstream.CheckServer(js.Conn().ConnectedServerVersion()); err != nil {
		return Report{}, err
	}
	layout, err := s.Deployment.Layout(private.Key{})
	if err != nil {
		return Report{}, err
	}
	layout.Replicas = s.Deployment.Replicas
	server := server{js: js, timeout: timeout}
	before, err := server.limits(ctx, s.specs(js, layout))
	if err != nil {
		return Report{}, err
	}

	// Limits that are too high may be what keeps a missing stream from being created, so they come first.
	limitsErr := jetstream.SetLimits(ctx, js, layout, s.specs(js, layout), logger)
	layout.Replicas, err = jetstream.ChooseReplicas(ctx, js, layout, logger)
	if err != nil {
		return Report{}, explain(err)
	}
	var report Report
	for _, spec := range s.specs(js, layout) {
		config, err := server.open(ctx, spec)
		if err != nil {
			return Report{}, explain(err)
		}
		stream := Stream{Name: config.Name, Replicas: config.Replicas, MaxBytes: config.MaxBytes, Result: "unchanged"}
		if limit, existed := before[config.Name]; !existed {
			stream.Result = "created"
		} else if limit != config.MaxBytes {
			stream.Result = "updated"
		}
		report.Streams = append(report.Streams, stream)
	}
	return report, limitsErr
}

func (s Streams) specs(js natsjs.JetStream, layout streams.Layout) []provision.Spec {
	specs := jetstream.AllSpecs(layout, js.Conn().MaxPayload())
	if s.Groups {
		specs = append(specs, groupsSpec(layout))
	}
	return specs
}

// explain words an error that was written for a sidecar.
func explain(err error) error {
	switch {
	case errors.Is(err, nats.ErrPermissionViolation):
		return fmt.Errorf("this login may not create the streams (%w); use an administrator's login, "+
			"or leave out --apply and give the output to an administrator", nats.ErrPermissionViolation)
	case errors.Is(err, provision.ErrUnusable):
		return errors.New(provision.Reason(err))
	}
	return err
}

// server makes requests to JetStream, each with a timeout.
type server struct {
	js      natsjs.JetStream
	timeout time.Duration
}

// limits returns the max_bytes of each stream that exists, by its name.
func (s server) limits(ctx context.Context, specs []provision.Spec) (map[string]int64, error) {
	ctx, stop := context.WithTimeout(ctx, s.timeout)
	defer stop()
	limits := map[string]int64{}
	for _, spec := range specs {
		name := spec.Config.Name
		err := denial.Unless(ctx, s.js.Conn(), denial.OfPublish(".STREAM.INFO."), func(ctx context.Context) error {
			stream, err := s.js.Stream(ctx, name)
			if err == nil {
				limits[name] = stream.CachedInfo().Config.MaxBytes
			}
			return err
		})
		switch {
		case errors.Is(err, nats.ErrNoResponders), errors.Is(err, natsjs.ErrJetStreamNotEnabled),
			errors.Is(err, natsjs.ErrJetStreamNotEnabledForAccount):
			return nil, fmt.Errorf("JetStream does not answer (%w); "+
				"start nats-server with -js, enable it for the account, or check --js-domain", err)
		case err != nil && !errors.Is(err, natsjs.ErrStreamNotFound):
			return nil, fmt.Errorf("stream %s: %w", name, err)
		}
	}
	return limits, nil
}

// open creates or checks a stream, and returns its config.
func (s server) open(ctx context.Context, spec provision.Spec) (natsjs.StreamConfig, error) {
	ctx, stop := context.WithTimeout(ctx, s.timeout)
	defer stop()
	stream, err := spec.Open(ctx, s.js)
	if err != nil {
		return natsjs.StreamConfig{}, err
	}
	return stream.CachedInfo().Config, nil
}
