package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// processorsFile returns a config file with these processors, each given as one line of YAML.
func processorsFile(processors ...string) string {
	return "processors:\n  - {" + strings.Join(processors, "}\n  - {") + "}\n"
}

// apply applies the processors, and returns the number of the new version.
func apply(r *rig.Rig, processors ...string) uint64 {
	r.T.Helper()
	return rig.Must(r.Client.ApplyProcessors(r.Ctx(), "rules.yaml", processorsFile(processors...)))(r.T)
}

// stamping returns a processor that sets the header Stamp to the value.
func stamping(value string) string { return "name: stamp, headers: {set: {Stamp: " + value + "}}" }

// stamp sends a message through the running processors, and returns its header Stamp.
func stamp(r *rig.Rig) string {
	r.T.Helper()
	subject := "probe." + nats.NewInbox()[len("_INBOX."):]
	inbox := r.Listen(subject)
	r.Publish(subject, "", now)
	return inbox.Next().Header.Get("Stamp")
}

// counterFactory registers a custom kind of processor, "count", and remembers each processor that
// it builds.
type counterFactory struct {
	gate batchGate

	mu   sync.Mutex
	made []*counter
}

// counter is a processor that counts its messages, and stamps each with its label and the count.
type counter struct {
	Label   string `yaml:"label"`
	factory *counterFactory

	seen, inside, closed atomic.Int64
}

func (f *counterFactory) registry(t *testing.T) *swap.Registry {
	registry := &swap.Registry{}
	rig.Must(0, registry.Register("count", func(settings swap.Settings) (swap.Processor, error) {
		c := &counter{factory: f}
		if err := settings.Decode(c); err != nil {
			return nil, err
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		f.made = append(f.made, c)
		return c, nil
	}))(t)
	return registry
}

func (c *counter) Process(ctx context.Context, m *swap.Message) (bool, error) {
	c.inside.Add(1)
	defer c.inside.Add(-1)
	m.Header.Set("Stamp", c.Label+strconv.FormatInt(c.seen.Add(1), 10))
	if c.closed.Load() > 0 {
		panic("used after Close")
	}
	return c.factory.gate.process(ctx, m)
}

func (c *counter) Close() error {
	c.closed.Add(1 + 100*c.inside.Load())
	return nil
}

// closes returns, by label, how often each counter that saw a message was closed. A Close during a
// call of Process counts as 101. The key "unused and open" counts the counters that saw no message
// and were never closed.
func (f *counterFactory) closes() map[string]int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	closes := map[string]int64{}
	for _, c := range f.made {
		if c.seen.Load() > 0 {
			closes[c.Label] += c.closed.Load()
		} else {
			closes["unused and open"] += 1 - c.closed.Load()
		}
	}
	return closes
}

// This test takes all of the machine's CPU, so it does not run in parallel.
func TestTwoHundredSwapsUnderLoadLoseNothingAndGiveEachMessageOneVersion(t *testing.T) {
	r := rig.New(t, nil)
	for index := range 2 {
		r.Sidecar(sidecar.Config{Partitions: 4, InstanceIndexes: []int{index}, InstanceCount: 2})
	}
	r.Eventually("each instance knows the other", func() bool { return len(r.Status().Instances) == 2 })
	target := loadTarget(r)
	install := func(version int) {
		stored := apply(r,
			fmt.Sprintf("name: first, headers: {set: {First: %d}}", version),
			"name: same, filter: 'true'",
			fmt.Sprintf("name: last, headers: {set: {Last: %d}}", version))
		rig.Equal(t, "version", stored, uint64(version))
	}
	install(1)

	var published, applied atomic.Int64
	var atLeast sync.Map
	var load errgroup.Group
	load.Go(func() (err error) {
		for i, due := 0, time.Now(); applied.Load() <= 200 && err == nil; i++ {
			atLeast.Store(strconv.Itoa(i), applied.Load())
			_, err = r.JS.PublishMsg(t.Context(), numbered(i, due))
			published.Add(1)
		}
		return err
	})
	for version := 2; version <= 201; version++ {
		install(version)
		applied.Store(int64(version))
	}
	rig.Must(0, load.Wait())(t)
	r.AwaitEmpty()

	audit(r, target, int(published.Load()), func(int) bool { return true })
	versions := map[int64]bool{}
	r.Each(target, func(msg natsjs.Msg) {
		h := msg.Headers()
		version := rig.Must(strconv.ParseInt(h.Get("First"), 10, 64))(t)
		stored, _ := atLeast.Load(h.Get("Delayer-Id"))
		earliest, _ := stored.(int64)
		if h.Get("First") != h.Get("Last") || version < earliest {
			t.Fatalf("a message published after version %d has %v", earliest, h)
		}
		versions[version] = true
	})
	status := r.Status()
	t.Logf("%d messages met %d versions", published.Load(), len(versions))
	if len(versions) < 20 || status.Processors[1].Seen < uint64(published.Load()) {
		t.Fatalf("the counts are %+v", status.Processors)
	}
	rig.Equal(t, "versions", [2]uint64{status.Instances[0].Processors, status.Instances[1].Processors}, [2]uint64{201, 201})
	history := rig.Must(api.Call[api.HistoryReply](r.Ctx(), r.Conn, "delayer.api.processors-history", struct{}{}))(t).Versions
	rig.Equal(t, "versions kept", [2]int{len(history), len(r.Subjects("KV_DELAYER_CONTROL", "*.*.processors.*"))}, [2]int{50, 50})
}

func TestAnUnchangedProcessorKeepsItsStateAndARemovedOneIsClosedOnceAfterItsLastMessage(t *testing.T) {
	r := bare(t)
	factory := &counterFactory{gate: newBatchGate()}
	s := r.Sidecar(sidecar.Config{Processors: factory.registry(t)})
	apply(r, "name: c, timeout: 5m, count: {label: a}")
	rig.Equal(t, "first", stamp(r), "a1")
	apply(r, "name: other, filter: 'true'", `count: {"label": "a"}, name: c, timeout: 5m`)
	rig.Equal(t, "after a swap", stamp(r), "a2")

	// The swap must complete while both a processor and a target hang.
	inbox := r.Listen("a")
	silent := r.Listen("silent")
	r.Publish("silent", "", now, "Delayer-Delivery:stream")
	attempt := silent.Next()
	r.Publish("a", "held", now)
	rig.Receive(t, "the batch", factory.gate.reached)
	apply(r, "name: c, count: {Label: b}")
	rig.Equal(t, "after a change", stamp(r), "b1")
	rig.Equal(t, "closes during a call", factory.closes()["a"], 0)
	rig.Must(0, attempt.Respond([]byte(`{"stream":"ANY","seq":1}`)))(t)
	close(factory.gate.open)
	rig.Contains(t, inbox.Next().Header.Get("Stamp"), "a")
	r.Eventually("the old processor is closed", func() bool { return factory.closes()["a"] > 0 })

	_, err := r.Client.ApplyProcessors(r.Ctx(), "rules.yaml",
		processorsFile("name: built, count: {label: c}", "name: c, count: {lable: d}"))
	rig.Contains(t, fmt.Sprint(err), `rules.yaml:3: processor "c": unknown key "lable"; the nearest is label`)
	rig.Equal(t, "after a refusal", stamp(r)[:1], "b")
	s.Stop()
	rig.Equal(t, "closes", fmt.Sprint(factory.closes()), "map[a:1 b:1 unused and open:0]")
}

func TestAnInstanceThatCannotBuildTheChainIsNamed(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 2, InstanceCount: 2, Processors: (&counterFactory{}).registry(t)})
	second := r.Sidecar(sidecar.Config{InstanceIndexes: []int{1}, InstanceCount: 2})
	r.Eventually("each instance knows the other", func() bool { return len(r.Status().Instances) == 2 })
	apply(r, stamping("old"))
	_, err := r.Client.ApplyProcessors(r.Ctx(), "rules.yaml", processorsFile("name: c, count: {}"))
	rig.Contains(t, fmt.Sprint(err), "nothing was changed", "instance "+r.Status().Instances[1].ID+" (index 1", `unknown key "count"`)
	rig.Equal(t, "the error is ErrInvalid", errors.Is(err, client.ErrInvalid), true)
	rig.Equal(t, "what runs", stamp(r), "old")

	// An instance that starts after the apply has no chain to run, and must not deliver anything
	// unprocessed.
	second.Stop()
	r.AwaitPartitionCounts(2)
	apply(r, "name: c, count: {}")
	third := r.Launch(r.Connect(r.URL), sidecar.Config{InstanceIndexes: []int{1}, InstanceCount: 2})
	r.Eventually("the status says why", func() bool {
		status := r.Status()
		return strings.Contains(fmt.Sprint(status.Problems), "deliveries are paused until") && len(status.Instances) == 2
	})
	rig.Equal(t, "its partition's owner", r.Status().Partitions[1].Owner, r.Status().Instances[0].ID)
	rig.Must(r.Client.RollbackProcessors(r.Ctx(), 0))(t)
	third.AwaitLog("msg=dispatching")
}

func TestAFactoryThatFailsAfterItsCheckLeavesTheOldChainAndIsNamed(t *testing.T) {
	r := bare(t)
	registry := &swap.Registry{}
	var calls atomic.Int64
	var healed atomic.Bool
	rig.Must(0, registry.Register("moody", func(swap.Settings) (swap.Processor, error) {
		if calls.Add(1) > 1 && !healed.Load() {
			return nil, errors.New("not now")
		}
		return swap.ProcessorFunc(func(context.Context, *swap.Message) (bool, error) { return true, nil }), nil
	}))(t)
	r.Sidecar(sidecar.Config{Processors: registry})
	apply(r, stamping("old"))
	_, err := r.Client.ApplyProcessors(r.Ctx(), "rules.yaml", processorsFile(stamping("new"), "name: m, moody: {}"))
	rig.Contains(t, fmt.Sprint(err), "version 2 is stored", "still runs version 1", `rules.yaml:3: processor "m": not now`)
	rig.Contains(t, fmt.Sprint(r.Status().Problems), "not now")
	rig.Equal(t, "what runs", stamp(r), "old")
	healed.Store(true)
	r.Eventually("the new chain is built", func() bool { return stamp(r) == "new" })
}

func TestConcurrentAppliesAreEachStoredInOneOrderAndOutliveARestart(t *testing.T) {
	r, first := running(t)
	var group errgroup.Group
	var stamps [9]string
	for i := 1; i < len(stamps); i++ {
		group.Go(func() error {
			version, err := r.Client.ApplyProcessors(t.Context(), "", processorsFile(stamping(strconv.Itoa(i))))
			if err == nil {
				stamps[version] = strconv.Itoa(i)
			}
			return err
		})
	}
	rig.Must(0, group.Wait())(t)
	rig.Equal(t, "versions stored", len(strings.Join(stamps[:], "")), 8)
	first.Stop()
	r.Server.Stop()
	r.StartServer()

	inbox := r.Listen("a")
	r.Publish("a", "overdue", now)
	r.Sidecar(sidecar.Config{})
	rig.Equal(t, "the first message after the start", inbox.Next().Header.Get("Stamp"), stamps[8])
}

func TestAnApplyThatArrivesLateCannotUndoALaterOne(t *testing.T) {
	r, _ := running(t)
	sent := r.Listen("delayer.api.processors-apply")
	apply(r, stamping("early"))
	late := sent.Next().Data
	apply(r, stamping("later"))
	reply := rig.Must(r.Conn.RequestWithContext(r.Ctx(), "delayer.api.processors-apply", late))(t)
	rig.Contains(t, string(reply.Data), "nothing was changed")
	rig.Equal(t, "what runs", stamp(r), "later")
}

func TestAVersionOfANewerFormatIsRefusedByNameAndLeftUntouched(t *testing.T) {
	r, first := running(t)
	first.Stop()
	const key = "$KV.DELAYER_CONTROL.processors.1"
	rig.Must(r.JS.Publish(r.Ctx(), key, rig.Must(json.Marshal(processing.Version{Format: 99, Number: 1}))(t)))(t)
	r.Launch(r.Connect(r.URL), sidecar.Config{}).AwaitLog("it has format 99")
	r.Eventually("an apply is refused for it", func() bool {
		_, err := r.Client.ApplyProcessors(r.Ctx(), "", processorsFile(stamping("a")))
		return strings.Contains(fmt.Sprint(err), "upgrade delayer")
	})
	rig.Equal(t, "versions", fmt.Sprint(r.Subjects("KV_DELAYER_CONTROL", "*.*.processors.*")), "["+key+"]")
}
