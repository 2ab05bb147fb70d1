// Package processor forwards to packages swap and processing.
package processor

import (
	"context"
	"iter"
	"log/slog"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/swap"
)

// Message is swap.Message.
//
//go:fix inline
type Message = swap.Message

// Chain is swap.Chain.
//
//go:fix inline
type Chain = swap.Chain

// Manager is swap.Manager.
//
//go:fix inline
type Manager = swap.Manager

// Versions is swap.VersionStore.
//
//go:fix inline
type Versions = swap.VersionStore

// Version is processing.Version.
//
//go:fix inline
type Version = processing.Version

// Rules is processing.Rules.
//
//go:fix inline
type Rules = processing.Rules

// Outcome is processing.Outcome.
//
//go:fix inline
type Outcome = processing.Outcome

// Kept is processing.Kept.
//
//go:fix inline
const Kept = processing.Kept

// Filtered is processing.Filtered.
//
//go:fix inline
const Filtered = processing.Filtered

// Deferred is processing.Deferred.
//
//go:fix inline
const Deferred = processing.Deferred

// Waiting is processing.Waiting.
//
//go:fix inline
const Waiting = processing.Waiting

// Retrying is processing.Retrying.
//
//go:fix inline
const Retrying = processing.Retrying

// KeptVersions is processing.KeptVersions.
//
//go:fix inline
const KeptVersions = processing.KeptVersions

// Killed is processing.Dead.
//
//go:fix inline
const Killed = processing.Dead

// OpenVersions is swap.NewVersionStore.
//
//go:fix inline
func OpenVersions(js natsjs.JetStream, kv provision.Bucket) *swap.VersionStore {
	return swap.NewVersionStore(js, kv)
}

// Sample is processing.Sample.
//
//go:fix inline
func Sample(m *api.ProcessRequest) iter.Seq2[*api.ProcessRequest, error] { return processing.Sample(m) }

// BadProcessors is processing.BadProcessors.
//
//go:fix inline
func BadProcessors(err error) error { return processing.BadProcessors(err) }

// ParseFile is processing.ParseFile.
//
//go:fix inline
func ParseFile(f api.File) (*conf.File, error) { return processing.ParseFile(f) }

// ErrUnreadable is processing.ErrUnreadable.
var ErrUnreadable = processing.ErrUnreadable

// Registry is swap.Registry.
type Registry swap.Registry

// Acquire is swap.Registry.Acquire.
func (r *Registry) Acquire() *swap.Chain { return (*swap.Registry)(r).Acquire(private.Key{}) }

// ManagerConfig has the arguments of swap.NewManager.
type ManagerConfig struct {
	Registry *Registry
	Builtins map[string]swap.Builtin
	Prefix   string
	Logger   *slog.Logger
	OnChange func()
	Witness  *marker.Loss
}

// NewManager is swap.NewManager.
func NewManager(c ManagerConfig) *swap.Manager {
	config := processing.ManagerConfig{Prefix: c.Prefix, Logger: c.Logger, OnChange: c.OnChange, LossMarker: c.Witness}
	return swap.NewManager((*swap.Registry)(c.Registry), c.Builtins, config)
}

// DryRun has the arguments of swap.Manager.DryRun.
type DryRun struct {
	Processors *swap.Manager
	Allowed    func(subject string) *problem.Error
	Now        time.Time
	ShownBytes int
}

// Try is swap.Manager.DryRun.
func (d DryRun) Try(ctx context.Context, f api.File, messages iter.Seq2[*api.ProcessRequest, error]) (api.TestReply, error) {
	return d.Processors.DryRun(ctx, f, messages, processing.DryRunOptions{Allowed: d.Allowed, Now: d.Now, ShownBytes: d.ShownBytes})
}
