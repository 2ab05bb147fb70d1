package e2e

import (
	"flag"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// Each of these tests takes all of the machine's CPU, so they do not run in parallel. The benchmark
// measures their time and memory.

var many = flag.Int("many", 30_000, "how many messages the tests of scale schedule")

// scaled returns how many messages a large test uses: all of full under "make test-scale", and
// three tenths of it under "make test".
func scaled(full int) int { return full / 10 * min(max(*many/10_000, 3), 10) }

func scheduleMany(r *rig.Rig, due time.Time) {
	const step = 100_000
	for from := 0; from < *many; from += step {
		r.PublishAll(min(step, *many-from), func(i int) *nats.Msg { return numbered(from+i, due) })
	}
}

func TestAStartReadsLittleAfterMostOfManyAreCancelled(t *testing.T) {
	r := rig.New(t, nil)
	config := sidecar.Config{Partitions: 4, TrimAfter: time.Second, History: time.Second}
	first := r.Sidecar(config)
	target := loadTarget(r)
	every := *many / 20
	scheduleMany(r, time.Now().Add(time.Hour))
	r.AwaitTruncated()
	for kept := 0; kept < *many; kept += every {
		r.PublishAll(every-1, func(i int) *nats.Msg {
			return rig.Msg("delay."+loadSubject(kept+1+i), "", "Delayer-Cancel:"+strconv.Itoa(kept+1+i))
		})
	}
	// These streams hold everything that a start or a delivery can read.
	r.Eventually("the streams hold what 20 messages need", func() bool {
		return r.State(rig.Log).Bytes+r.State(rig.Index).Bytes+r.State(rig.Pages).Bytes < 20_000
	})
	first.Stop()

	r.Sidecar(config)
	for kept := 0; kept < *many; kept += every {
		r.Publish(loadSubject(kept), "", now, "Delayer-Move:"+strconv.Itoa(kept))
	}
	r.AwaitEmpty()
	audit(r, target, *many, func(i int) bool { return i%every == 0 })
}

func TestStatusAndListAnswerForManyWithoutReadingAPage(t *testing.T) {
	r := rig.New(t, nil)
	r.Sidecar(sidecar.Config{Partitions: 2, TrimAfter: time.Second})
	scheduleMany(r, time.Now().Add(time.Hour))
	r.AwaitTruncated()

	bodiesRead := r.Reads(rig.Pages)
	list := func(request api.ListRequest) []api.Message {
		return rig.Must(api.Call[api.ListReply](r.Ctx(), r.Conn, "delayer.api.list", request))(t).Messages
	}
	rig.Equal(t, "pending", r.Status().Pending, *many)
	rig.Equal(t, "the end of the first page", list(api.ListRequest{})[api.DefaultPage-1].ID, strconv.Itoa(api.DefaultPage-1))
	tagged := list(api.ListRequest{Selection: api.Selection{Tag: "t7"}, Limit: api.MaxPage})
	rig.Equal(t, "with a tag", len(tagged), min(*many/10_000, api.MaxPage))
	rig.Equal(t, "on no subject", len(list(api.ListRequest{Selection: api.Selection{Subject: "none.>"}})), 0)
	rig.Equal(t, "pages read", bodiesRead(), 0)
}
