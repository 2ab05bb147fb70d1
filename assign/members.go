package assign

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

	"github.com/nats-delayer/delayer/internal/follow"
	"github.com/nats-delayer/delayer/internal/provision"
	"github.com/nats-delayer/delayer/internal/wait"
)

const (
	beatInterval = 500 * time.Millisecond
	// lease is how long a member may be silent. With one beat to notice, a partition resumes
	// within 5 s of its owner's death.
	lease = 3 * time.Second
	// keyTTL only tidies up after the dead.
	keyTTL = time.Minute

	memberRoot   = "member."
	memberFormat = 1
)

// Member is what an instance says of itself in each beat.
type Member struct {
	Format  int    `json:"format"`
	ID      string `json:"id"`
	Host    string `json:"host"`
	Version string `json:"version"`
	Index   int    `json:"index"`
	Count   int    `json:"count"`
	// Processors is the version that it runs. ProcessorError is why that is not the newest.
	Processors     uint64 `json:"processors"`
	ProcessorError string `json:"processor_error,omitempty"`
}

// MembersConfig describes the bucket and the instance that joins it.
type MembersConfig struct {
	Bucket   string
	Replicas int
	Logger   *slog.Logger
	// Self is called for each beat. The ID must not change, and must suit a key.
	Self func() Member
	// OnChange is called when a member may have died. It must not block.
	OnChange func()
}

// Members keeps this instance's lease and watches the others'. Nothing happens until Run.
type Members struct {
	config MembersConfig
	js     natsjs.JetStream
	kv     provision.Bucket
	selfID string

	mu    sync.Mutex
	peers map[string]peer
	// now is the broker's time of this instance's latest beat, as read back.
	now int64
	// renewed is when that was, by the local clock.
	renewed time.Time
	// steadySince is when the bucket last came back. Silence before that is not a member's fault.
	steadySince int64
}

type peer struct {
	Member
	beat int64
	left bool
}

// OpenMembers creates the bucket if it is missing, and checks it if not.
func OpenMembers(ctx context.Context, js natsjs.JetStream, config MembersConfig) (*Members, error) {
	kv, err := provision.OpenBucket(ctx, js, natsjs.KeyValueConfig{
		Bucket: config.Bucket, Description: "delayer's instances, and the versions of its processors", History: 1, Replicas: config.Replicas,
	})
	if err != nil {
		return nil, err
	}
	return &Members{config: config, js: js, kv: kv, selfID: config.Self().ID, peers: map[string]peer{}}, nil
}

// Bucket is the one that it was opened on.
func (m *Members) Bucket() provision.Bucket { return m.kv }

// Run beats and watches until the context ends.
func (m *Members) Run(ctx context.Context) error {
	reader := follow.Reader{
		JetStream: m.js, Log: m.config.Logger, Stream: m.kv.Stream, Filters: []string{m.kv.Root + memberRoot + "*"},
		Handle: m.observe, Restart: func() {},
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return reader.Run(ctx) })
	group.Go(func() error {
		for m.beat(ctx); wait.Sleep(ctx, beatInterval); {
			m.beat(ctx)
		}
		return nil
	})
	return group.Wait()
}

func (m *Members) beat(ctx context.Context) {
	ctx, stop := context.WithTimeout(ctx, beatInterval)
	defer stop()
	self := m.config.Self()
	self.Format = memberFormat
	value, err := json.Marshal(self)
	if err == nil && m.js.Conn().IsConnected() {
		_, err = m.js.PublishMsg(ctx, m.kv.Put(memberRoot+m.selfID, value, keyTTL), natsjs.WithRetryAttempts(0))
	}
	if err != nil {
		m.config.Logger.Debug("the lease was not renewed", "error", err)
	}
}

// Leave gives the lease up, so that a successor need not wait for it. Call it after Run has returned.
func (m *Members) Leave(ctx context.Context) error {
	_, err := m.js.PublishMsg(ctx, m.kv.Delete(memberRoot+m.selfID, keyTTL), natsjs.WithRetryAttempts(0))
	return err
}

func (m *Members) observe(msg follow.Message) {
	id := strings.TrimPrefix(msg.Subject, m.kv.Root+memberRoot)
	seen := peer{beat: msg.Time, left: provision.IsRemoval(msg.Header)}
	_ = json.Unmarshal(msg.Data, &seen.Member) // a beat counts even if its words are unreadable
	seen.ID = id

	m.mu.Lock()
	m.peers[id] = seen
	if id == m.selfID && !seen.left {
		if m.now != 0 && msg.Time-m.now > int64(lease/2) {
			m.steadySince = msg.Time
		}
		m.now, m.renewed = msg.Time, time.Now()
		for other, p := range m.peers {
			if m.now-p.beat > int64(keyTTL) {
				delete(m.peers, other)
			}
		}
	}
	m.mu.Unlock()
	if id == m.selfID || seen.left {
		m.config.OnChange()
	}
}

// Joined reports whether this instance has read its own beat back, and so knows the others.
func (m *Members) Joined() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.now != 0
}

// Isolated reports whether this instance has failed to renew its lease for as long as one lasts,
// all of it after a time.
func (m *Members) Isolated(after time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(after) > lease && time.Since(m.renewed) > lease
}

// Gone reports whether the member has left or let its lease run out. heard is a time, by the
// broker's clock, at which it is known to have been alive.
func (m *Members) Gone(id string, heard int64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.gone(m.peers[id], heard)
}

func (m *Members) gone(p peer, heard int64) bool {
	return p.left || m.now-max(p.beat, heard, m.steadySince) > int64(lease)
}

// Live lists the members that hold a lease, by index.
func (m *Members) Live() []Member {
	m.mu.Lock()
	defer m.mu.Unlock()
	var live []Member
	for _, p := range m.peers {
		if !m.gone(p, 0) {
			live = append(live, p.Member)
		}
	}
	slices.SortFunc(live, func(a, b Member) int { return cmp.Or(cmp.Compare(a.Index, b.Index), cmp.Compare(a.ID, b.ID)) })
	return live
}
