package processor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

const (
	// retryInterval is for a version that could not be built: a factory may fail only for a while.
	retryInterval = 2 * time.Second
	// purgeInterval is how often to look for a purge, which a reader is not told of.
	purgeInterval = 5 * time.Second
	closeTimeout  = 2 * time.Second
)

// ManagerConfig describes one instance.
type ManagerConfig struct {
	Registry *Registry
	Builtins map[string]Builtin
	// Prefix is what publishers put in front, and a processor's subjects must not.
	Prefix string
	Logger *slog.Logger
	// OnChange is called when Holding may have changed. It must not block.
	OnChange func()
	// Witness, if set, tells a bucket that has lost its versions from one that never had any.
	Witness *marker.Witness
}

// Manager keeps a registry's chain at the newest stored version.
type Manager struct {
	config ManagerConfig
	// open counts the processors that are yet to be closed.
	open   atomic.Int64
	closed wait.Signal

	// syncing is held while a version is read and built.
	syncing sync.Mutex

	mu      sync.Mutex
	failure string
	// current is set once the chain has been the stored one.
	current bool
}

// NewManager returns one that can build and check files. It needs no server for that.
func NewManager(config ManagerConfig) *Manager {
	return &Manager{config: config, closed: wait.NewSignal()}
}

// Run syncs after each new version, until the context ends.
func (m *Manager) Run(ctx context.Context, versions *Versions) error {
	changed := wait.NewSignal()
	reader := follow.Reader{
		JetStream: versions.js, Log: m.config.Logger, Stream: versions.kv.Stream, Filters: []string{versions.kv.Root + versionRoot + "*"},
		Handle: func(follow.Message) { changed.Raise() }, Restart: func() {}, Leisurely: true,
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return reader.Run(ctx) })
	group.Go(func() error {
		for {
			again := purgeInterval
			if m.Sync(ctx, versions) != nil || m.Report().Error != "" {
				again = retryInterval
			}
			select {
			case <-ctx.Done():
				return nil
			case <-changed:
			case <-time.After(again):
			}
		}
	})
	return group.Wait()
}

// Sync builds the newest version beside the running chain, and swaps it in. It fails only if the
// server does. If the version cannot be built, the running chain stays and Report says why.
func (m *Manager) Sync(ctx context.Context, versions *Versions) error {
	m.syncing.Lock()
	defer m.syncing.Unlock()
	newest, err := versions.Newest(ctx)
	if err != nil && !errors.Is(err, ErrUnreadable) {
		return err
	}
	if err == nil {
		var lost bool
		if lost, err = m.consultWitness(ctx, versions, &newest); err != nil {
			return err
		}
		versions.lost.Store(lost)
		err = m.install(&newest, lost)
	}
	failure := ""
	if err != nil {
		failure = err.Error()
	}

	m.mu.Lock()
	isNew := failure != m.failure
	m.failure, m.current = failure, m.current || err == nil
	m.mu.Unlock()
	if isNew && err != nil {
		m.config.Logger.Error("the processors were not changed", "error", err)
	}
	if isNew {
		m.config.OnChange()
	}
	return nil
}

// consultWitness reports whether there were versions once, and are none now.
func (m *Manager) consultWitness(ctx context.Context, versions *Versions, newest *Version) (lost bool, err error) {
	if newest.Number > 0 {
		ctx, stop := context.WithTimeout(ctx, retryInterval)
		defer stop()
		_ = m.config.Witness.Note(ctx) // or at the next sync
		return false, nil
	}
	if m.Report().Version > 0 {
		return true, nil
	}
	if saw, err := m.config.Witness.Saw(ctx); !saw {
		return false, err
	}
	// The first version may have come, with its witness, since the newest was asked for.
	*newest, err = versions.Newest(ctx)
	return newest.Number == 0, err
}

func (m *Manager) install(v *Version, lost bool) error {
	registry := m.config.Registry
	running := registry.Acquire()
	defer running.Release()
	switch {
	case v.Number == 0 && running.Version() > 0:
		return fmt.Errorf("the stored versions are gone, and version %d runs on only until this instance stops; apply the file again", running.version)
	case lost:
		return errors.New(`the control bucket was deleted or purged, and the stored versions with it; run "delayer processors apply", or "delayer processors clear" to go on with none`)
	case v.Number == running.Version() && (v.Number == 0 || v.Digest == running.digest):
		return nil
	}
	file, err := v.File()
	if err != nil {
		return fmt.Errorf("version %d: %w", v.Number, err)
	}
	built, err := m.build(file, running)
	if err != nil {
		return fmt.Errorf("version %d: %w", v.Number, err)
	}
	defer built.Release()
	registry.replace(func(old *Chain) *Chain { return newChain(v.Number, v.Digest, old.steps[:old.given], built.steps) })
	m.config.Logger.Info("processors", "version", v.Number, "count", len(built.steps), "by", v.By)
	return nil
}

// Holding is why nothing may leave, or "". With no earlier chain to run on, messages must not go unprocessed.
func (m *Manager) Holding() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.current {
		return ""
	}
	return "nothing leaves until the processors can be built: " + m.failure
}

// Report says what runs, and why that is not the newest version if it is not.
func (m *Manager) Report() api.ProcessorReport {
	running := m.config.Registry.chain.Load()
	m.mu.Lock()
	defer m.mu.Unlock()
	return api.ProcessorReport{Version: running.Version(), Error: m.failure, Counts: running.Counts()}
}

func (m *Manager) noteClosed() {
	m.open.Add(-1)
	m.closed.Raise()
}

// Close takes the stored version out of the registry, and waits a little for its processors to close.
func (m *Manager) Close() {
	m.config.Registry.replace(func(old *Chain) *Chain { return newChain(0, "", old.steps[:old.given], nil) })
	for timeout := time.After(closeTimeout); m.open.Load() > 0; {
		select {
		case <-m.closed:
		case <-timeout:
			m.config.Logger.Warn("some processors have not returned or closed", "count", m.open.Load())
			return
		}
	}
}
