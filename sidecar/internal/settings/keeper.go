package settings

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
)

const (
	// key is the key of the stored settings in the control bucket.
	key    = "settings"
	format = 1
)

// stored is the value of the key.
type stored struct {
	Format int `json:"format"`
	Values
}

// Config is what a Keeper needs.
type Config struct {
	JetStream natsjs.JetStream
	// Bucket is the control bucket.
	Bucket provision.Bucket
	// Own has the instance's flags.
	Own Values
	// OnChange is called after the settings in force have changed.
	OnChange func()
	Logger   *slog.Logger
}

// Keeper decides which settings an instance goes by.
//
// A session calls Load as it opens, and then Reconcile whenever the live instances may have changed. Only
// one goroutine at a time may call those two. Any goroutine may call the other methods.
type Keeper struct {
	config  Config
	digest  string
	inForce atomic.Pointer[Values]
	problem health.Problem

	// agreed lists the instances that were live when all last agreed with the stored settings.
	agreed []string
}

// NewKeeper returns a keeper that goes by the instance's own flags until Load is called.
func NewKeeper(config Config) *Keeper {
	k := &Keeper{config: config, digest: config.Own.digest()}
	k.inForce.Store(&k.config.Own)
	return k
}

// InForce returns the settings that the instance goes by.
func (k *Keeper) InForce() *Values { return k.inForce.Load() }

// Digest identifies the instance's own flags. It belongs in the instance's heartbeat.
func (k *Keeper) Digest() string { return k.digest }

// Problem says how the instance's flags differ from the settings in force. It returns "" if they do not.
func (k *Keeper) Problem() string { return k.problem.Text() }

// Load adopts the stored settings, if there are any.
func (k *Keeper) Load(ctx context.Context) error {
	k.agreed = nil
	values, _, err := k.read(ctx)
	if values != nil {
		k.inForce.Store(values)
	}
	return err
}

// Reconcile stores the instance's own flags if every live instance has the same, and otherwise adopts the
// stored settings. It reports whether the instances disagree. While they do, call it from time to time.
func (k *Keeper) Reconcile(ctx context.Context, live []assignment.Heartbeat) (disagree bool, _ error) {
	var ids, others []string
	for _, heartbeat := range live {
		ids = append(ids, heartbeat.ID)
		if heartbeat.Settings != k.digest {
			others = append(others, heartbeat.ID)
		}
	}
	if k.agreed != nil && slices.Equal(ids, k.agreed) {
		return false, nil
	}
	k.agreed = nil

	values, revision, err := k.read(ctx)
	if err != nil {
		return true, err
	}
	wanted := values
	switch {
	case len(others) == 0:
		wanted = &k.config.Own
	case values == nil:
		wanted = k.InForce()
	}
	if values == nil || values.digest() != wanted.digest() {
		err = k.write(ctx, wanted, revision)
	}
	// The context is that of one try. The work is never given up.
	stall.Work{Failure: "cannot store the deployment's settings"}.NoteRefusal(context.WithoutCancel(ctx), err)
	// If all agree, their flags apply even while they cannot be stored, as when the storage is full.
	if err == nil || len(others) == 0 {
		k.adopt(wanted, others)
	}
	if err != nil {
		k.config.Logger.Debug("the settings were not stored", "error", err)
		return true, nil
	}
	if len(others) == 0 {
		k.agreed = ids
	}
	return len(others) > 0, nil
}

// adopt puts settings in force. others lists the live instances whose flags differ from this instance's.
func (k *Keeper) adopt(values *Values, others []string) {
	before := k.inForce.Swap(values)
	if changes := values.differencesFrom(before); changes != "" {
		k.config.Logger.Info("the deployment's settings have changed", "from", before.differencesFrom(values), "to", changes)
		k.config.OnChange()
	}

	own := &k.config.Own
	if values.digest() == k.digest {
		k.problem.Clear()
		return
	}
	text := fmt.Sprintf("it was started with %s, but the deployment runs with %s, because other instances (%s) disagree; "+
		"give every instance the same flags, because this one's take effect as soon as those stop, even for a restart",
		own.differencesFrom(values), values.differencesFrom(own), strings.Join(others, ", "))
	if previous := k.problem.Set(text); previous == "" {
		k.config.Logger.Warn("this instance's flags are not in force", "reason", text)
	}
}

// read returns the stored settings and their revision. The settings are nil if none are stored, or if they
// are damaged. The instances then store theirs again.
func (k *Keeper) read(ctx context.Context) (*Values, uint64, error) {
	bucket := k.config.Bucket
	msg, err := follow.Get(ctx, k.config.JetStream, bucket.Stream, follow.Query{LastOn: bucket.Root + key})
	if err != nil {
		return nil, 0, err
	}
	var value stored
	err = json.Unmarshal(msg.Data, &value)
	if value.Format > format {
		return nil, 0, provision.Unusable("the settings at %s have format %d, and this delayer reads up to %d; upgrade delayer",
			bucket.Root+key, value.Format, format)
	}
	if readable := err == nil && value.valid(); !readable {
		return nil, msg.Seq, nil
	}
	return &value.Values, msg.Seq, nil
}

// write stores settings, unless the key has changed since the given revision.
func (k *Keeper) write(ctx context.Context, values *Values, revision uint64) error {
	data, _ := json.Marshal(stored{Format: format, Values: *values}) // Strings and numbers always encode.
	_, err := k.config.JetStream.PublishMsg(ctx, k.config.Bucket.PutMsg(key, data, 0),
		natsjs.WithExpectLastSequencePerSubject(revision), natsjs.WithRetryAttempts(0))
	return err
}
