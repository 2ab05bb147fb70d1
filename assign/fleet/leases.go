package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
)

const (
	beatInterval = 500 * time.Millisecond
	beatTimeout  = time.Second
	// lease is how long a member may be silent. With one beat to notice, a partition resumes
	// within 5 s of its owner's death.
	lease = 3 * time.Second
	// tenure is how long a member trusts a beat that it sent. It ends before the others' patience.
	tenure = lease - beatInterval
	// keyTTL only tidies up after the dead.
	keyTTL = time.Minute

	memberRoot   = "member."
	memberFormat = 1
)

// Beat is what an instance says of itself, twice a second.
type Beat struct {
	Format  int    `json:"format"`
	ID      string `json:"id"`
	Host    string `json:"host"`
	Version string `json:"version"`
	// Processors is the version that a sidecar runs. ProcessorError is why that is not the newest.
	Processors     uint64 `json:"processors,omitempty"`
	ProcessorError string `json:"processor_error,omitempty"`
}

// Leases keeps this instance's lease, and watches the others' and the plan.
type Leases struct {
	store  Store
	logger *slog.Logger
	self   func() Beat
	id     string
	// onChange is called when a member may have died, and onPlan for each revision. They must not block.
	onChange func()
	onPlan   func(revision uint64)
	// lapse calls lapsed when the tenure is over.
	lapse  *time.Timer
	lapsed func()

	mu    sync.Mutex
	peers map[string]peer
	// now is the broker's time of this instance's latest beat, once all before it has been read.
	now int64
	// renewed is when that was, and sent when the last beat that was stored left, by the local clock.
	renewed, sent time.Time
	// steadySince is when the bucket last came back. Silence before that is not a member's fault.
	steadySince int64
}

type peer struct {
	Beat
	at   int64
	left bool
}

// keep beats and watches until the context ends.
func (l *Leases) keep(ctx context.Context) error {
	defer l.lapse.Stop()
	reader := follow.Reader{
		JetStream: l.store.js, Log: l.logger, Stream: l.store.kv.Stream, Filters: []string{l.store.subject(memberRoot + "*"), l.store.subject(PlanKey)},
		Handle: l.observe, Restart: func() {},
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return reader.Run(ctx) })
	group.Go(func() error {
		ticker := time.NewTicker(beatInterval)
		defer ticker.Stop()
		for ctx.Err() == nil {
			l.beat(ctx)
			select {
			case <-ticker.C:
			case <-ctx.Done():
			}
		}
		return nil
	})
	return group.Wait()
}

func (l *Leases) key() string { return l.store.prefix + memberRoot + l.id }

func (l *Leases) beat(ctx context.Context) {
	if !l.store.js.Conn().IsConnected() {
		return
	}
	ctx, stop := context.WithTimeout(ctx, beatTimeout)
	defer stop()
	self, sent := l.self(), time.Now()
	self.Format = memberFormat
	value, _ := json.Marshal(self) // strings and numbers always encode
	if _, err := l.store.js.PublishMsg(ctx, l.store.kv.Put(l.key(), value, keyTTL), natsjs.WithRetryAttempts(0)); err != nil {
		l.logger.Debug("the lease was not renewed", "error", err)
		return
	}
	// The timer may be late, and a new tenure must not hide the gap.
	if _, held := l.held(); !held {
		l.lapsed()
	}
	l.mu.Lock()
	l.sent = sent
	l.mu.Unlock()
	l.lapse.Reset(tenure - time.Since(sent))
	l.onChange()
}

func (l *Leases) leave(ctx context.Context) error {
	_, err := l.store.js.PublishMsg(ctx, l.store.kv.Delete(l.key(), keyTTL), natsjs.WithRetryAttempts(0))
	return err
}

func (l *Leases) observe(msg follow.Message) {
	id, isBeat := strings.CutPrefix(msg.Subject, l.store.subject(memberRoot))
	seen := peer{at: msg.Time, left: provision.IsRemoval(msg.Header)}
	l.mu.Lock()
	if isBeat {
		_ = json.Unmarshal(msg.Data, &seen.Beat) // a beat counts even if its words are unreadable
		seen.ID = id
		l.peers[id] = seen
	}
	// A beat that was overwritten before it was read may still be on its way, as the next one.
	self := l.peers[l.id]
	advanced := msg.Pending == 0 && !self.left && self.at > 0 && self.at != l.now
	if advanced {
		l.advance(self.at)
	}
	l.mu.Unlock()
	if !isBeat {
		l.onPlan(msg.Seq)
	}
	if advanced || seen.left {
		l.onChange()
	}
}

func (l *Leases) advance(now int64) {
	if l.now != 0 && now-l.now > int64(lease/2) {
		l.steadySince = now
	}
	l.now, l.renewed = now, time.Now()
	for id, p := range l.peers {
		if now-p.at > int64(keyTTL) {
			delete(l.peers, id)
		}
	}
}

// held reports whether this instance knows the others, and none of them can take it for dead yet.
func (l *Leases) held() (now int64, held bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.now, l.now != 0 && !l.peers[l.id].left && time.Since(l.sent) < tenure
}

// Isolated reports whether this instance has failed to renew its lease for as long as one lasts,
// all of it after a time.
func (l *Leases) Isolated(after time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(after) > lease && time.Since(l.renewed) > lease
}

// Gone reports whether the member has left or let its lease run out. heard is a time, by the
// broker's clock, at which it is known to have been alive.
func (l *Leases) Gone(id string, heard int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.gone(l.peers[id], heard)
}

func (l *Leases) gone(p peer, heard int64) bool {
	return p.left || l.now-max(p.at, heard, l.steadySince) > int64(lease)
}

// Live lists the members that hold a lease.
func (l *Leases) Live() []Beat {
	l.mu.Lock()
	defer l.mu.Unlock()
	var live []Beat
	for _, p := range l.peers {
		if !l.gone(p, 0) {
			live = append(live, p.Beat)
		}
	}
	slices.SortFunc(live, func(a, b Beat) int { return cmp.Compare(a.ID, b.ID) })
	return live
}
