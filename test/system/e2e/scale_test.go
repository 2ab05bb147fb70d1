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

// These fill the machine too. The benchmark has their times and their memory.

var many = flag.Int("many", 30_000, "how many messages the tests of scale schedule")

// scaled is the count of a test that "make test-scale" runs in full, and "make test" at three tenths.
func scaled(full int) int { return full / 10 * min(max(*many/10_000, 3), 10) }

func scheduleMany(r *rig.Rig, due time.Time) {
	const step = 100_000
	for from := 0; from < *many; from += step {
		r.PublishAll(min(step, *many-from), func(i int) *nats.Msg { return numbered(from+i, due) })
	}
}

func TestAFewLeftOfManyCancelledCostAStartNoMoreThanAFew(t *testing.T) {
	r := rig.New(t, nil)
	config := sidecar.Config{Partitions: 4, TrimAfter: time.Second, History: time.Second}
	first, target, every := r.Sidecar(config), loadTarget(r), *many/20
	scheduleMany(r, time.Now().Add(time.Hour))
	r.AwaitCut()
	for kept := 0; kept < *many; kept += every {
		r.PublishAll(every-1, func(i int) *nats.Msg {
			return rig.Msg("delay."+loadSubject(kept+1+i), "", "Delayer-Cancel:"+strconv.Itoa(kept+1+i))
		})
	}
	// All that a start can read, and all that a delivery can.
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
	r.AwaitCut()

	bodiesRead := r.Reads(rig.Pages)
	list := func(request api.ListRequest) []api.Message {
		return rig.Must(api.Call[api.ListReply](r.Ctx(), r.Conn, "delayer.api.list", request))(t).Messages
	}
	rig.Equal(t, "pending", r.Status().Pending, *many)
	rig.Equal(t, "the end of the first page", list(api.ListRequest{})[api.DefaultPage-1].ID, strconv.Itoa(api.DefaultPage-1))
	rig.Equal(t, "with a tag", len(list(api.ListRequest{Selection: api.Selection{Tag: "t7"}, Limit: api.MaxPage})), min(*many/10_000, api.MaxPage))
	rig.Equal(t, "on no subject", len(list(api.ListRequest{Selection: api.Selection{Subject: "none.>"}})), 0)
	rig.Equal(t, "pages read", bodiesRead(), 0)
}
