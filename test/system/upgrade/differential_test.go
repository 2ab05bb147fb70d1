package upgrade

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

var (
	firstLogSeed = flag.Uint64("log-seed", 1, "the seed of the differential test's first log")
	logCount     = flag.Uint64("logs", 3, "how many random logs the differential test compares")
)

// TestARandomLogOfTheReleasedVersionGivesTheSameAnswers has the released binary write a random log. Each
// version then opens its own copy of the store, and is asked the same questions. The current version is
// asked twice: after it has replayed the whole log, and after it has loaded a checkpoint and the rest.
//
// A seed fixes what is published and asked, but not where the owner's records fall in between. For more
// logs, run "go test -C test/system ./upgrade -run RandomLog -logs 100".
func TestARandomLogOfTheReleasedVersionGivesTheSameAnswers(t *testing.T) {
	t.Parallel()
	for seed := *firstLogSeed; seed < *firstLogSeed+*logCount; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			t.Logf("to repeat this log, use -run RandomLog -log-seed %d -logs 1", seed)
			log := writeRandomLog(t, seed)

			want := askAbout(log, released, log.copyOfStore(t))
			log.requireCoverage(t, want)

			r := log.copyOfStore(t)
			for _, stream := range []string{rig.Index, rig.Pages} {
				rig.Must(0, r.Open(stream).Purge(r.Ctx()))(t)
			}
			askAbout(log, current, r).compare(t, "from the log alone", want)

			// Without the entries that the checkpoint covers, there is no other way to the same state.
			r = log.copyOfStore(t)
			whole := r.State(rig.Log).Msgs
			rig.Must(0, r.Open(rig.Log).Purge(r.Ctx(),
				natsjs.WithPurgeSubject("_DELAYER.*.in.>"), natsjs.WithPurgeSequence(log.checkpointed+1)))(t)
			rig.Equal(t, "whether entries were removed", r.State(rig.Log).Msgs < whole, true)
			askAbout(log, current, r).compare(t, "from a checkpoint and the rest of the log", want)
		})
	}
}

// copyOfStore starts a server on a copy of the store that the log is in.
func (l *randomLog) copyOfStore(t *testing.T) *rig.Rig {
	return rig.New(t, func(options *server.Options) {
		rig.Must(0, os.CopyFS(options.StoreDir, os.DirFS(l.rig.Options.StoreDir)))(t)
	})
}

// requireCoverage fails the test unless the released version's answers show that the log has what it is
// meant to have. In particular, each probe of a limit must have fallen on its side of that limit.
func (l *randomLog) requireCoverage(t *testing.T, got *logAnswers) {
	for name, want := range l.probes {
		if state := got.states[name]; state != want {
			t.Errorf("the probe %q is %q in the released version, want %q: it is not at the limit", name.id, state, want)
		}
	}

	met := l.met
	met["probes within one byte of a limit"] = len(l.probes)
	for name, state := range got.states {
		if l.isRandom(name.subject) {
			met[state]++
		}
	}
	for _, letter := range got.letters {
		if l.isRandom(letter.target) {
			met[letter.code]++
		}
	}
	t.Log("the log has", met)
	for _, what := range []string{
		"pending", "delivered", "cancelled", "replaced", "dead", forgotten, "too_many_pending",
		"series", "zones", "holds", "moves", "pauses", "imports", "reply",
	} {
		if met[what] == 0 {
			t.Errorf("the random part of the log has no case of %q", what)
		}
	}
}
