package e2e

import (
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/budget"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const updateOfLog = "$JS.API.STREAM.UPDATE." + rig.Log

// logAt opens the log as a sidecar would, on a connection of its own.
func logAt(r *rig.Rig, url string) *jetstream.Log {
	r.T.Helper()
	js := rig.Must(natsjs.New(r.Connect(url)))(r.T)
	layout := rig.Must(jetstream.Deployment{}.Layout(private.Key{}))(r.T)
	log, _, _, err := jetstream.OpenStreams(r.Ctx(), js, layout, slog.New(slog.DiscardHandler))
	rig.Must(log, err)(r.T)
	return log
}

// An edit stores a whole config. One that was read before a raise has the old limit.
func TestClosingTheLogWhileItsLimitIsRaisedDoesNotUndoTheRaise(t *testing.T) {
	r := bare(t)
	r.CLI(0, "provision", "--apply", "--max-bytes", "16MiB")
	r.Watch(controlStream) // This looks like a running sidecar.
	stored := 0
	for storeLarge(r, stored) == nil {
		stored++
	}
	before := r.Open(rig.Log).CachedInfo().Config

	proxy := r.Proxy()
	log := logAt(r, proxy.URL)
	onItsWay, arrive := make(chan struct{}), make(chan struct{})
	letArrive := sync.OnceFunc(func() { close(arrive) })
	defer letArrive()
	proxy.Drop(func(subject string) bool {
		if subject == updateOfLog {
			close(onItsWay)
			<-arrive
		}
		return false
	})
	closed, raised := make(chan error, 1), make(chan error, 1)
	go func() { closed <- log.SetClosed(t.Context(), true) }()
	rig.Receive(t, "the edit that closes the log", onItsWay)

	layout := rig.Must(jetstream.Deployment{MaxBytes: 4 * smallBudget}.Layout(private.Key{}))(t)
	specs := jetstream.AllSpecs(layout, r.Conn.MaxPayload())
	go func() { raised <- jetstream.SetLimits(t.Context(), r.JS, layout, specs, slog.New(slog.DiscardHandler)) }()
	r.Eventually("the raise has begun", func() bool {
		config := r.Open(rig.Log).CachedInfo().Config
		return config.MaxBytes != before.MaxBytes || len(config.Metadata) != len(before.Metadata)
	})
	if storeLarge(r, stored) == nil {
		stored++
	}
	letArrive()
	rig.Must(0, rig.Receive(t, "the result of closing", closed))(t)
	raiseErr := rig.Receive(t, "the result of raising", raised)

	after := r.Open(rig.Log).CachedInfo()
	rig.Equal(t, "the entries in the log", after.State.Msgs, uint64(stored))
	rig.Must(0, raiseErr)(t)
	rig.Equal(t, "the log's limit", after.Config.MaxBytes, layout.Budget.Of(budget.Log))
	rig.Contains(t, logSubjects(r), "_DELAYER.*.in.>")
}

func TestAPublisherIsNotRefusedAMessageThatALogHasStored(t *testing.T) {
	r := bare(t)
	proxy := r.Proxy()
	r.Launch(r.Connect(proxy.URL), sidecar.Config{Partitions: 1, MaxBytes: smallBudget}).AwaitLog("msg=dispatching")
	open := r.Open(rig.Log).CachedInfo().Config.Subjects
	stored := fillUntil(r, "stream DELAYER_PAGES has reached its limit")
	r.Eventually("the sidecar refuses a publisher", func() bool { return api.IsFull(storeLarge(r, stored)) })

	// The sidecar stops answering publishers before it tries to close the log again.
	closesAgain := make(chan struct{})
	noteClosing := sync.OnceFunc(func() { close(closesAgain) })
	proxy.Drop(func(subject string) bool {
		if subject == updateOfLog {
			noteClosing()
		}
		return subject == updateOfLog
	})
	answers := r.Listen("answers")
	r.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.Subjects = open })
	msg := rig.Msg("delay.a", "", inHour)
	msg.Reply = "answers"
	rig.Must(0, r.Conn.PublishMsg(msg))(t)
	first := string(answers.Next().Data)
	rig.Receive(t, "the edit that closes the log", closesAgain)

	rig.Must(0, r.Conn.Publish("answers", []byte("no other")))(t)
	rig.Equal(t, "the answer besides "+first, string(answers.Next().Data), "no other")
}

// Nothing knows where such a source would have to go on after a pause.
func TestAnOperatorsOwnSourceSkipsNothingWhileTheLogIsClosed(t *testing.T) {
	r := bare(t)
	log := logAt(r, r.URL)
	r.Stream(natsjs.StreamConfig{Name: "OWN", Subjects: []string{"own"}})
	r.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.Sources = []*natsjs.StreamSource{{Name: "OWN"}} })
	rig.Must(r.JS.Publish(r.Ctx(), "own", []byte("before")))(t)
	copies := r.Watch(rig.Log)
	copies.Expect("before")

	rig.Must(0, log.SetClosed(r.Ctx(), true))(t)
	rig.Must(0, r.Open(rig.Log).Purge(r.Ctx()))(t)
	rig.Must(r.JS.Publish(r.Ctx(), "own", []byte("meanwhile")))(t)
	rig.Must(r.JS.Publish(r.Ctx(), "_DELAYER.0.rec", nil))(t)
	rig.Must(0, log.SetClosed(r.Ctx(), false))(t)
	rig.Must(r.JS.Publish(r.Ctx(), "own", []byte("after")))(t)

	var bodies string
	for !strings.HasSuffix(bodies, "after") {
		bodies += string(copies.Next().Data)
	}
	rig.Equal(t, "the copies", bodies, "meanwhileafter")
}

func TestTheBallastComesBackOnceAnotherStreamGivesUpTheRoom(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) { o.JetStreamMaxStore = 28 * oneMiB })
	other := r.Stream(orders)
	// This leaves room for a start, and for one piece of ballast.
	r.PublishAll(139, func(int) *nats.Msg { return &nats.Msg{Subject: "orders.a", Data: make([]byte, 205<<10)} })
	r.Sidecar(onePartition)
	rig.Must(0, other.Purge(r.Ctx()))(t)

	r.Eventually("a schedule is taken", func() bool {
		_, err := r.JS.PublishMsg(t.Context(), rig.Msg("delay.a", "", inHour), natsjs.WithRetryAttempts(0))
		return err == nil
	})
	rig.Equal(t, "pieces of ballast", len(r.Subjects(controlStream, ballastKeys)), 96)
}

func TestBallastThatKeepsBeingRefusedIsAProblem(t *testing.T) {
	r := bare(t)
	r.SkipsBallast = false
	r.CLI(0, "provision", "--apply", "--partitions", "1")
	r.Edit(controlStream, func(c *natsjs.StreamConfig) { c.MaxMsgSize = 64 << 10 })
	r.Sidecar(onePartition)
	awaitProblemWith(r, "cannot write the ballast", "message size exceeds")
}

func TestADeploymentAtANewerLevelGetsNoBallastAndNoLimits(t *testing.T) {
	r := bare(t)
	r.SkipsBallast = false
	r.CLI(0, "provision", "--apply")
	rig.Must(r.JS.Publish(r.Ctx(), "$KV.DELAYER_CONTROL.level", []byte(`{"format":9,"level":9}`)))(t)
	for _, maxBytes := range []int64{0, smallBudget} {
		rig.Contains(t, failureOf(r, sidecar.Config{MaxBytes: maxBytes}), "format level 9")
		rig.Equal(t, "pieces of ballast", len(r.Subjects(controlStream, ballastKeys)), 0)
		rig.Equal(t, "the log's limit", r.Open(rig.Log).CachedInfo().Config.MaxBytes, -1)
	}
}
