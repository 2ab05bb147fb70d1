package processing

import (
	"iter"
	"log/slog"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// ManagerConfig configures a swap.Manager.
type ManagerConfig struct {
	// Prefix is what publishers put in front of a target subject. Processors see subjects without
	// it, so a processor whose subject patterns begin with it is refused.
	Prefix string
	Logger *slog.Logger
	// OnChange is called when the manager's WhyNotReady may have changed. It must not block. Only
	// Sync and Run need it.
	OnChange func()
	// LossMarker, if set, tells a bucket that has lost its versions from a bucket that never had any.
	LossMarker *marker.Loss
}

// Env is what the built-in processors need from the sidecar.
type Env struct {
	// JetStream is nil in a dry run that has no server.
	JetStream natsjs.JetStream
	Names     names.Deployment
	// AllowTargets returns the deployment's --allow-targets, which can change while the instance runs.
	// Nil stands for the default.
	AllowTargets func() []string
}

// CheckAllowed returns an error unless messages may be delivered to a target.
func (e Env) CheckAllowed(target string) *problem.Error {
	if e.AllowTargets == nil {
		return e.Names.CheckAllowed(target, nil)
	}
	return e.Names.CheckAllowed(target, e.AllowTargets())
}

// DryRunOptions configures a dry run.
type DryRunOptions struct {
	// Allowed checks each message's subject, and any subject that a step changes it to.
	Allowed func(subject string) *problem.Error
	// Now is the due time of a message that has none.
	Now time.Time
	// ShownBytes limits the headers and the body that one result shows.
	ShownBytes int
}

// Sample returns a sequence of one message, for a dry run.
func Sample(message *api.ProcessRequest) iter.Seq2[*api.ProcessRequest, error] {
	return func(yield func(*api.ProcessRequest, error) bool) {
		yield(message, nil)
	}
}
