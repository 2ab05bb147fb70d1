package swap

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

const (
	// retryInterval is how soon to try again after a version could not be read or built. A factory
	// may fail only for a while.
	retryInterval = 2 * time.Second
	// pollInterval is how often to read the newest version even though no new version was stored.
	// The server does not tell a consumer when the bucket is purged.
	pollInterval = 5 * time.Second
	// markerTimeout limits the wait for the loss marker to be stored.
	markerTimeout = 2 * time.Second
)

var errVersionsLost = errors.New(`the control bucket was deleted or purged, and the stored versions with it; ` +
	`run "delayer processors apply", or "delayer processors clear" to go on with none`)

// Manager keeps a registry's chain at the newest stored version of the config file. It is for the
// sidecar and is not part of the public API.
//
// A sidecar calls NewManager, Sync once as it starts, Run on a goroutine of its own, and Close when
// it stops. Build, Check and DryRun work on any file and need neither Sync nor Run. All methods are
// safe for concurrent use.
type Manager struct {
	registry   *Registry
	builder    *builder
	closer     *closer
	logger     *slog.Logger
	lossMarker *marker.Loss
	onChange   func()

	// syncLock is held while a version is read, built and swapped in. That takes requests, so it is a channel, for
	// which a wait can end with a context.
	syncLock chan struct{}

	// mu guards the fields below.
	mu sync.Mutex
	// failure says why the newest version is not running. It is empty if that version is running.
	failure string
	// ready is set once the registry has had the newest version, and then stays set.
	ready bool
	// newest is the newest version at the last Sync.
	newest processing.Version
	// hold and notice are the texts that were last given to Hold and SetNotice.
	hold, notice string
}

// NewManager returns a manager for the registry. The keys of builtins are the names of the kinds in
// a config file. It is for the sidecar and is not part of the public API.
func NewManager(registry *Registry, builtins map[string]Builtin, config processing.ManagerConfig) *Manager {
	closer := newCloser(config.Logger)
	return &Manager{
		registry:   registry,
		builder:    &builder{registry: registry, builtins: builtins, prefix: config.Prefix, closer: closer},
		closer:     closer,
		logger:     config.Logger,
		lossMarker: config.LossMarker,
		onChange:   config.OnChange,
		syncLock:   make(chan struct{}, 1),
	}
}

// Run calls Sync whenever a new version is stored, until the context ends.
func (m *Manager) Run(ctx context.Context, store *VersionStore) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return store.watch(ctx, m.logger)
	})
	group.Go(func() error {
		m.keepInSync(ctx, store)
		return nil
	})
	return group.Wait()
}

func (m *Manager) keepInSync(ctx context.Context, store *VersionStore) {
	for {
		interval := pollInterval
		err := m.Sync(ctx, store)
		stall.Work{Failure: "cannot read the newest version of the processors"}.NoteRefusal(ctx, err)
		if err != nil || m.Report().Error != "" {
			interval = retryInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-store.changed:
		case <-time.After(interval):
		}
	}
}

// Sync builds the newest version beside the running chain, and swaps it in.
//
// It returns an error if it cannot learn which version is the newest. If that version cannot be
// decoded or built, the running chain stays and Report says why.
func (m *Manager) Sync(ctx context.Context, store *VersionStore) error {
	select {
	case m.syncLock <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-m.syncLock }()

	head, err := store.readHead(ctx)
	if errors.Is(err, processing.ErrUnreadable) {
		m.setStatus(err)
		return nil
	}
	if err != nil {
		return err
	}

	newest := head.newest
	lost := false
	switch {
	case newest.Number > 0:
		m.storeLossMarker(ctx)
	case m.hadOnly(head.ignored):
		// The loss marker, if it is set, was set for a version that does not count.
	default:
		newest, lost, err = m.checkForLoss(ctx, store)
		if err != nil {
			return err
		}
	}
	store.lost.Store(lost)
	m.setStatus(m.install(&newest, lost))

	m.mu.Lock()
	defer m.mu.Unlock()
	m.newest = newest
	return nil
}

// Newest returns the newest version that Sync has read, even if it could not be built.
func (m *Manager) Newest() processing.Version {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.newest
}

// Hold makes WhyNotReady return a reason, until Hold is called with "".
func (m *Manager) Hold(reason string) {
	m.mu.Lock()
	m.hold = reason
	m.mu.Unlock()
	m.onChange()
}

// SetNotice sets the Notice of each Report.
func (m *Manager) SetNotice(notice string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.notice = notice
}

// hadOnly reports whether there are ignored versions, and this instance runs one of them or none.
func (m *Manager) hadOnly(ignored []processing.Version) bool {
	running := m.registry.chain.Load()
	return slices.ContainsFunc(ignored, func(version processing.Version) bool {
		return running.Version() == 0 || running.version == version.Number && running.digest == version.Digest
	})
}

// storeLossMarker notes, outside the bucket, that the bucket has held a version.
func (m *Manager) storeLossMarker(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, markerTimeout)
	defer cancel()
	_ = m.lossMarker.Set(ctx) // If this fails, the next Sync tries again.
}

// checkForLoss is called when the store has no version. It reports whether the store has lost its
// versions, as opposed to never having had any. It also returns the newest version, in case the
// first version has been stored in the meantime.
func (m *Manager) checkForLoss(
	ctx context.Context, store *VersionStore,
) (newest processing.Version, lost bool, err error) {
	if m.registry.chain.Load().Version() > 0 {
		return processing.Version{}, true, nil
	}
	marked, err := m.lossMarker.IsSet(ctx)
	if !marked {
		return processing.Version{}, false, err
	}
	// The first version and its marker may both have been stored since the caller found no version.
	newest, err = store.Newest(ctx)
	return newest, newest.Number == 0, err
}

// install builds a version and swaps it in, unless it is running already.
func (m *Manager) install(version *processing.Version, lost bool) error {
	running := m.registry.Acquire(private.Key{})
	defer running.Unref()

	if lost && running.Version() > 0 {
		return fmt.Errorf("the stored versions are gone, so version %d keeps running only until this instance stops; "+
			"apply the file again", running.Version())
	}
	if lost {
		return errVersionsLost
	}
	// The numbers start again after a loss, so the digest must match too.
	isRunning := version.Number == running.Version() && (version.Number == 0 || version.Digest == running.digest)
	if isRunning {
		return nil
	}

	file, err := version.File()
	if err != nil {
		return fmt.Errorf("version %d: %w", version.Number, err)
	}
	built, err := m.builder.build(file, running)
	if err != nil {
		return fmt.Errorf("version %d: %w", version.Number, err)
	}
	defer built.Unref()
	m.registry.setFileSteps(version.Number, version.Digest, built.steps)
	m.logger.Info("processors", "version", version.Number, "count", len(built.steps), "by", version.By)
	return nil
}

// setStatus stores the result of an attempt to install the newest version. If the result differs
// from the last one, it logs any error and calls onChange.
func (m *Manager) setStatus(err error) {
	failure := ""
	if err != nil {
		failure = err.Error()
	}

	m.mu.Lock()
	changed := failure != m.failure
	m.failure = failure
	if err == nil {
		m.ready = true
	}
	m.mu.Unlock()

	if !changed {
		return
	}
	if err != nil {
		m.logger.Error("the processors were not changed", "error", err)
	}
	m.onChange()
}

// WhyNotReady returns the reason why this instance must not deliver messages yet, or "" if it may.
// An instance that has never built the stored version has no earlier chain to keep running, and
// must not deliver messages unprocessed.
func (m *Manager) WhyNotReady() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ready || m.hold != "" {
		return m.hold
	}
	return "deliveries are paused until the processors can be built: " + m.failure
}

// Report returns the running version and its counts. If that is not the newest version, it also
// says why.
func (m *Manager) Report() api.ProcessorReport {
	running := m.registry.chain.Load()
	m.mu.Lock()
	defer m.mu.Unlock()
	return api.ProcessorReport{Version: running.Version(), Error: m.failure, Notice: m.notice, Counts: running.counts()}
}

// Close takes the stored version's processors out of the registry, and waits up to closeTimeout
// for them to close. The program's own steps stay.
func (m *Manager) Close() {
	m.registry.setFileSteps(0, "", nil)
	m.closer.waitForAll()
}
