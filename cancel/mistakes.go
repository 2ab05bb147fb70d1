package cancel

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/blockstore"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	// mistakeCheckInterval is how often the bucket is asked whether it still has the mistakes.
	mistakeCheckInterval = time.Second
	// maxNamedMistakes is how many mistakes the status names.
	maxNamedMistakes = 5
)

// mistakeWatch reports the keys under "block." that can match no message. run has a goroutine of its
// own, and any goroutine may call problems.
type mistakeWatch struct {
	js     natsjs.JetStream
	kv     provision.Bucket
	store  blockstore.Store
	mirror *mirror
	logger *slog.Logger
}

// run logs each mistake once, and has the mirror forget those that leave the bucket with no marker.
func (w *mistakeWatch) run(ctx context.Context) {
	var logged map[string]heldKey
	for {
		mistakes := w.mirror.mistakes()
		keys := slices.Sorted(maps.Keys(mistakes))
		for _, key := range keys {
			if _, isLogged := logged[key]; !isLogged {
				w.logger.Warn("a key in the bucket blocks nothing",
					"bucket", w.kv.Name, "key", problem.Line(key, 256), "why", blockkey.Mistake(key))
			}
		}
		logged = mistakes
		w.forgetRemoved(ctx, keys, mistakes)

		if len(keys) > 0 && wait.Sleep(ctx, mistakeCheckInterval) {
			continue
		}
		select {
		case <-ctx.Done():
			return
		case <-w.mirror.sawMistake:
		}
	}
}

// forgetRemoved checks the keys in order, until it has found as many as the status names.
func (w *mistakeWatch) forgetRemoved(ctx context.Context, keys []string, mistakes map[string]heldKey) {
	left := 0
	for _, key := range keys {
		exists, err := w.exists(ctx, key, mistakes[key].seq)
		if err != nil {
			return // The next check tries again.
		}
		if !exists {
			w.mirror.forget(key, mistakes[key].seq)
			continue
		}
		left++
		if left == maxNamedMistakes {
			return
		}
	}
}

// exists reports whether a key is in the bucket. It tries the sequence first, because a key with a
// wildcard is slow to find by its name.
func (w *mistakeWatch) exists(ctx context.Context, key string, seq uint64) (bool, error) {
	msg, err := follow.Get(ctx, w.js, w.kv.Stream, follow.Query{Seq: seq})
	if err != nil || msg.Seq != 0 {
		return true, err
	}
	_, found, err := w.store.Get(ctx, key)
	return found, err
}

func (w *mistakeWatch) problems() []string {
	keys := slices.Sorted(maps.Keys(w.mirror.mistakes()))
	var problems []string
	for _, key := range keys[:min(len(keys), maxNamedMistakes)] {
		problems = append(problems, fmt.Sprintf(
			`key %s in bucket %s blocks nothing: %s; remove this key with "delayer unblock --key"`,
			strconv.Quote(problem.Clip(key, 256)), w.kv.Name, blockkey.Mistake(key)))
	}
	if len(keys) > maxNamedMistakes {
		problems = append(problems, fmt.Sprintf(`more keys in bucket %s block nothing; see "delayer block ls"`, w.kv.Name))
	}
	return problems
}
