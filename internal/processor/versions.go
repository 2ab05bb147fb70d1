package processor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
)

const (
	versionRoot   = "processors."
	versionFormat = 1
	// KeptVersions is how many are stored. The digests of keptDigests are.
	KeptVersions = 50
	keptDigests  = 500
)

// Version is a stored chain. The zero Version is the empty one that comes before the first.
type Version struct {
	Format int    `json:"format"`
	Number uint64 `json:"version"`
	// By says how it came: apply, config, rollback or clear.
	By     string `json:"by"`
	Name   string `json:"file"`
	Text   string `json:"text"`
	Digest string `json:"digest"`
	// Earlier has the digests of those before it, the latest last.
	Earlier []string `json:"earlier"`

	Time time.Time `json:"-"`
}

// File parses it again.
func (v *Version) File() (*conf.File, error) { return conf.Parse(v.Name, v.Text) }

// Versions are the keys processors.<number> of the control bucket. Creating the next is the compare-and-set.
type Versions struct {
	js natsjs.JetStream
	kv provision.Bucket
	// lost is set while the versions are gone. Then even an empty one is news.
	lost atomic.Bool
}

// OpenVersions takes the control bucket, which must exist.
func OpenVersions(js natsjs.JetStream, kv provision.Bucket) *Versions {
	return &Versions{js: js, kv: kv}
}

// ErrUnreadable is a stored version that is damaged, or of a newer format.
var ErrUnreadable = errors.New("cannot be read")

// Newest asks the leader.
func (vs *Versions) Newest(ctx context.Context) (Version, error) { return vs.get(ctx, "*") }

// Get returns one whose Number is zero if it is not stored.
func (vs *Versions) Get(ctx context.Context, number uint64) (Version, error) {
	return vs.get(ctx, strconv.FormatUint(number, 10))
}

func (vs *Versions) get(ctx context.Context, token string) (v Version, _ error) {
	stored, err := follow.Get(ctx, vs.js, vs.kv.Stream, follow.Which{LastOn: vs.kv.Root + versionRoot + token})
	if stored.Seq == 0 {
		return v, err
	}
	err = json.Unmarshal(stored.Data, &v)
	switch v.Time = stored.Time; {
	case v.Format > versionFormat:
		return Version{}, fmt.Errorf("version %d of the processors %w: it has format %d, and this delayer reads up to %d; upgrade delayer", v.Number, ErrUnreadable, v.Format, versionFormat)
	case err != nil || v.Number == 0:
		return Version{}, fmt.Errorf("the version of the processors at sequence %d of stream %s %w; purge its subject from the stream", stored.Seq, vs.kv.Stream, ErrUnreadable)
	}
	return v, nil
}

// Add stores a file as the next version, unless it has the newest one's processors or admit, which may be
// nil, refuses that one. It returns the version that was the newest, and the one that is.
func (vs *Versions) Add(ctx context.Context, file *conf.File, by string, admit func(newest *Version) error) (before, after Version, err error) {
	for backoff := (wait.Backoff{Min: time.Millisecond, Max: 100 * time.Millisecond}); ; {
		if before, err = vs.Newest(ctx); err != nil {
			return before, before, err
		}
		if before.Digest == file.Digest() || before.Number == 0 && len(file.Entries) == 0 && !vs.lost.Load() {
			return before, before, nil
		}
		if admit != nil {
			if err := admit(&before); err != nil {
				return before, before, err
			}
		}
		after = Version{Format: versionFormat, Number: before.Number + 1, By: by, Name: file.Name, Text: file.Text, Digest: file.Digest(), Time: time.Now()}
		if before.Number > 0 {
			earlier := slices.DeleteFunc(slices.Clone(before.Earlier), func(digest string) bool { return digest == before.Digest })
			after.Earlier = slices.Concat(earlier[max(len(earlier)+1-keptDigests, 0):], []string{before.Digest})
		}
		if taken, err := vs.create(ctx, &after); !taken || !backoff.Sleep(ctx) {
			return before, after, err
		}
	}
}

func (vs *Versions) create(ctx context.Context, v *Version) (taken bool, _ error) {
	value, err := json.Marshal(v)
	if err == nil {
		_, err = vs.js.PublishMsg(ctx, vs.kv.Put(versionRoot+strconv.FormatUint(v.Number, 10), value, 0), natsjs.WithExpectLastSequencePerSubject(0))
	}
	if err != nil {
		return provision.IsOvertaken(err), fmt.Errorf("storing version %d of the processors: %w", v.Number, err)
	}
	if v.Number > KeptVersions {
		// A purge, since a marker of deletion would pass for the newest. If it fails, one more is kept.
		if stream, err := vs.js.Stream(ctx, vs.kv.Stream); err == nil {
			_ = stream.Purge(ctx, natsjs.WithPurgeSubject(vs.kv.Root+versionRoot+strconv.FormatUint(v.Number-KeptVersions, 10)))
		}
	}
	return false, nil
}
