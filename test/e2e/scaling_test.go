package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/fleet"
	"github.com/nats-delayer/delayer/internal/names"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// reconfigure posts to the process that has logged its address.
func reconfigure(t *testing.T, p *rig.Process, index string, headers ...string) string {
	t.Helper()
	root, _, _ := strings.Cut(strings.TrimPrefix(urlIn(p, "url=http://"), "http://"), "/")
	return call(t, http.MethodPost, "http://"+root+"/reconfigure/"+index, headers...)
}

func terminate(t *testing.T, processes ...*rig.Process) {
	t.Helper()
	for _, p := range processes {
		p.Signal(syscall.SIGTERM)
	}
	for _, p := range processes {
		rig.Equal(t, "exit status", p.Exit(), 0)
	}
}

// rescale takes 12 partitions through 2, 3, 1 and 3 instances, with changes of index in between.
func rescale(t *testing.T, r *rig.Rig, group string, start func() *rig.Process, flow func()) {
	instances := r.Fleet(group)
	step := func(shares ...int) {
		t.Helper()
		instances.AwaitShares(shares...)
		flow()
	}
	cli := func(args ...string) { r.CLI(0, append([]string{"assign", "--group", group}, args...)...) }
	a := start()
	instances.AwaitShares(12)
	b := start()
	step(6, 6)
	c := start()
	step(4, 4, 4)
	rig.Contains(t, reconfigure(t, a, "2?swap=true"), "200 ", `"indexes":[2]`)
	step(4, 4, 4)
	terminate(t, a, b)
	step(12)
	a, b = start(), start()
	step(4, 4, 4)
	cli("scale", "1")
	step(12, 0, 0)
	cli("scale", "4")
	step(4, 4, 4)
	rig.Contains(t, reconfigure(t, c, "3"), "200 ", `"indexes":[3]`)
	step(4, 4, 4)
	terminate(t, a, b)
	step(12)
}

// countAttempts sees what a duplicate window would hide.
func countAttempts(r *rig.Rig) (require func(natsjs.Stream)) {
	var attempts atomic.Uint64
	sub := rig.Must(r.Conn.Subscribe("orders.>", func(*nats.Msg) { attempts.Add(1) }))(r.T)
	return func(target natsjs.Stream) {
		r.T.Helper()
		stored := rig.Must(target.Info(r.Ctx()))(r.T).State.Msgs
		r.Eventually("each attempt is counted", func() bool { pending, _, _ := sub.Pending(); return pending == 0 && attempts.Load() >= stored })
		rig.Equal(r.T, "attempts", attempts.Load(), stored)
	}
}

func TestProcessesScaleOutAndInUnderLoadWithNothingLostOrSentTwice(t *testing.T) {
	r := rig.New(t, nil)
	target, requireOneAttemptEach := loadTarget(r), countAttempts(r)
	var load *traffic
	rescale(t, r, "", func() *rig.Process { return r.Serve("--partitions", "12", "--trim-after", "200ms") }, func() {
		if load == nil {
			load = startTraffic(r)
		}
		load.flow()
	})
	count, wanted := load.end()
	audit(r, target, count, wanted)
	requireOneAttemptEach(target)
}

func TestScalingUpAndDownManyTimesStallsNoPartition(t *testing.T) {
	r := rig.New(t, nil)
	target, requireOneAttemptEach := loadTarget(r), countAttempts(r)
	var all []*rig.Sidecar
	for range 3 {
		all = append(all, r.Sidecar(sidecar.Config{Partitions: 12, TrimAfter: time.Second}))
	}
	load := startTraffic(r)
	for i := range 24 {
		r.Fleet("").Change(fleet.Scale(1+i%3, []string{"sticky", "modulo"}[i/12]))
	}
	load.flow()
	count, wanted := load.end()
	audit(r, target, count, wanted)
	requireOneAttemptEach(target)
	r.Eventually("each instance is back to one reader", func() bool { return r.State(rig.Log).Consumers == 3 })
	for _, s := range all {
		if strings.Contains(s.String(), "waiting to start") {
			t.Fatal("a move made an instance start again")
		}
	}
}

// subjectIn is a target whose messages go to one partition of so many.
func subjectIn(partition, partitions int) string {
	for i := 0; ; i++ {
		if subject := "s" + strconv.Itoa(i); (names.Deployment{Prefix: "delay"}).Partition(subject, partitions) == partition {
			return subject
		}
	}
}

func TestTheNewOwnerOfAPartitionHandlesAllOfItsBacklog(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 2, TrimAfter: time.Millisecond})
	subject, bodies := subjectIn(1, 2), make([]string, 3000)
	// Nobody listens yet, so all are overdue: some on pages, and some only in the log.
	for half := range 2 {
		r.AwaitCut()
		r.PublishAll(len(bodies)/2, func(i int) *nats.Msg {
			i += half * len(bodies) / 2
			bodies[i] = strconv.Itoa(i)
			return rig.Msg("delay."+subject, bodies[i], now)
		})
	}
	r.Sidecar(sidecar.Config{})
	status := r.Status()
	rig.Equal(t, "the owner", status.Partitions[1].Owner, status.Instances[1].ID)
	rig.Equal(t, "claims of the partition that stayed", status.Partitions[0].Epoch, 1)
	r.Listen(subject).Expect(bodies...)
}

func TestAPartitionFlowsUntilItsNextOwnerIsWarm(t *testing.T) {
	r := bare(t)
	first := r.Sidecar(sidecar.Config{Partitions: 2, TrimAfter: time.Millisecond})
	// It takes an index, but cannot read the log.
	proxy := r.Proxy()
	proxy.Drop(func(subject string) bool { return strings.Contains(subject, "CONSUMER.CREATE."+rig.Log) })
	next := r.Launch(r.Connect(proxy.URL), sidecar.Config{})
	next.AwaitLog("msg=holding")
	subject := subjectIn(1, 2)
	inbox := r.Listen(subject)
	for i := range 20 {
		r.Publish(subject, strconv.Itoa(i), now, "Delayer-Id:x")
		inbox.Expect(strconv.Itoa(i))
		r.AwaitState(subject, "x", client.StateDelivered)
	}
	rig.Contains(t, r.CLI(0, "assign", "show"), "Partition 1 is moving", "is warming up")
	rig.Equal(t, "claims", r.Status().Partitions[1].Epoch, 1)

	// The checkpoint that the next owner is loading stays, while the other partition's come and go.
	oldest := func(partition string) uint64 {
		return rig.Must(r.Open(rig.Index).GetMsg(r.Ctx(), 1, natsjs.WithGetMsgSubject("_DELAYER."+partition+".manifest")))(t).Sequence
	}
	kept := oldest("1")
	for range 3 {
		before := r.Last(rig.Index, "_DELAYER.0.manifest").Sequence
		r.Publish(subject, "", inHour)
		r.Publish(subjectIn(0, 2), "", inHour)
		r.Eventually("a checkpoint is retired", func() bool { return oldest("0") > before })
	}
	rig.Equal(t, "the oldest checkpoint", oldest("1"), kept)

	// From here on it loads a checkpoint that has all of the log, and is still not warm.
	r.CLI(0, "assign", "scale", "1")
	r.Eventually("a checkpoint has all", func() bool { return oldest("1") > kept })
	overtaken := rig.Spawn(t, rig.Command(t, []string{"NATS_URL=" + r.URL}, "assign", "scale", "2"))
	r.Eventually("the change is stored", func() bool { return rig.Must(r.Fleet("").Read(r.Ctx()))(t).Count == 2 })
	r.CLI(0, "assign", "scale", "1")
	overtaken.AwaitLog("replaced it before its moves were done")
	rig.Contains(t, r.CLI(1, "assign", "scale", "2", "--wait", "1s"), "is stored as version", "partitions 1 have not moved yet")

	// An instance that is told to stop goes on for a while too.
	r.Publish(subject, "while stopping", "Delayer-In:300ms")
	first.Stop()
	inbox.Expect("while stopping")
	proxy.Drop(nil)
	next.AwaitLog("msg=dispatching")
}

func TestThePartitionsOfAVacantOrDeadIndexAreAdoptedAndGivenBack(t *testing.T) {
	r := bare(t)
	pod := func(name string) *rig.Process {
		return rig.Spawn(t, rig.Command(t, []string{"HOSTNAME=" + name, "NATS_URL=" + r.URL, "DELAYER_INSTANCE_INDEX= Hostname"},
			"serve", "--http", "off", "--partitions", "12", "--instance-count", "3", "--mapping", "Modulo"))
	}
	pod("delayer-0")
	rig.Equal(t, "adopted", len(r.AwaitShares(12).Instances[0].Adopted), 8)
	pod("delayer-1")
	r.AwaitShares(6, 6)
	rig.Contains(t, r.CLI(0, "assign", "show"), "Index 2 is vacant")
	last := pod("delayer-2.delayer.default.svc")
	rig.Equal(t, "given back", fmt.Sprint(r.AwaitShares(4, 4, 4).Instances[2].Partitions), "[2 5 8 11]")

	subject := subjectIn(5, 12)
	inbox := r.Listen(subject)
	r.Publish(subject, "cancelled", inHour, "Delayer-Id:x")
	last.Signal(os.Kill)
	last.Exit()
	r.Publish(subject, "adopted", now)
	rig.Equal(t, "a question while nobody has the partition", r.Get(subject, "x").State, client.StatePending)
	rig.Equal(t, "a cancel", r.Cancel(subject, "x"), client.Cancelled)
	inbox.Expect("adopted")
	r.AwaitShares(6, 6)
	pod("delayer-2")
	rig.Equal(t, "given back again", fmt.Sprint(r.AwaitShares(4, 4, 4).Instances[2].Partitions), "[2 5 8 11]")

	nameless := pod("laptop")
	rig.Contains(t, nameless.AwaitLog("laptop"), "does not end in a dash and a number")
}

func TestARestartDoesNotUndoAScaling(t *testing.T) {
	r := bare(t)
	flags := []string{"--partitions", "6", "--instance-count", "3", "--instance-index"}
	both, last := r.Serve(append(flags, "0, 1")...), r.Serve(append(flags, "2")...)
	r.AwaitShares(4, 2)
	rig.Contains(t, r.CLI(0, "assign", "scale", "2", "--dry-run"), "A dry run: 2 partitions would move")
	rig.Equal(t, "the count after a dry run", r.AwaitShares(4, 2).Count, 3)
	rig.Contains(t, r.CLI(0, "assign", "scale", "2"), "2 partitions moved", "index 2 is not below the stored count of 2")
	terminate(t, both, last)
	rig.Contains(t, r.CLI(0, "assign", "show"), "No instance is running")

	// Alone, one that stands by keeps the messages flowing.
	last = r.Serve(append(flags, "2")...)
	rig.Contains(t, last.AwaitLog("standing by"), "assign scale 3")
	r.AwaitShares(6)
	r.Serve(append(flags, "0-1")...)
	rig.Equal(t, "the count", r.AwaitShares(6, 0).Count, 2)
	r.CLI(0, "assign", "scale", " Auto ")
	r.AwaitShares(4, 2)
}

func TestReconfigureAnswersWhenTheMoveIsDone(t *testing.T) {
	r := bare(t)
	rig.Contains(t, r.CLI(1, "assign", "show"), "no sidecar has run yet")
	flags := []string{"--partitions", "6", "--instance-count", "3", "--instance-index"}
	p := r.Serve(append(flags, "0")...)
	r.Serve(append(flags, "1,2")...)
	before := r.AwaitShares(2, 4)
	for index, says := range map[string]string{
		"3": `400 {"code":"out_of_range"`, "-1": "400 ", "two": "400 ", "1": `409 {"code":"index_held"`, "1?swap=false": "409 ", "1?swpa=true": "400 ",
		"0": `"given_up":[],"gained":[]`, "1?swap&dry_run=1": `"given_up":[0,3],"gained":[1,4]`,
	} {
		rig.Contains(t, reconfigure(t, p, index), says)
	}
	rig.Contains(t, reconfigure(t, p, "1?swap=true", "Sec-Fetch-Site:cross-site"), "403 ")
	rig.Contains(t, fetch(t, strings.Replace(urlIn(p, "health checks"), "readyz", "reconfigure/1", 1)), "405 ")
	rig.Contains(t, r.CLI(1, "assign", "set", "0", "1"), "holds index 1", "--swap")
	rig.Contains(t, r.CLI(1, "assign", "set", "nobody", "1"), "names no running instance", before.Instances[0].ID)
	rig.Contains(t, r.CLI(1, "assign", "scale", "7"), "use 1 to 6")
	rig.Equal(t, "the version after refusals", r.AwaitShares(2, 4).Version, before.Version)

	owners := r.Status().Partitions
	rig.Contains(t, reconfigure(t, p, "1?swap=true"), "200 ", `"given_up":[0,3],"gained":[1,4]`)
	status, id := r.Status(), before.Instances[0].ID
	for partition, claims := range []uint64{1, 1, 0, 1, 1, 0} {
		rig.Equal(t, "it is the owner, with no wait", status.Partitions[partition].Owner == id, partition%3 == 1)
		rig.Equal(t, "claims", status.Partitions[partition].Epoch-owners[partition].Epoch, claims)
	}
	r.CLI(0, "assign", "set", strings.ToUpper(id), "2", "--swap")
	rig.Equal(t, "indexes", fmt.Sprint(r.AwaitShares(4, 2).Instances[0].Indexes), "[0 1]")
}

func TestChangesAtOnceHaveOneOrderAndNoneIsLostSilently(t *testing.T) {
	r := bare(t)
	for range 2 {
		r.Sidecar(sidecar.Config{Partitions: 12})
	}
	type change struct {
		Version     uint64
		CountBefore int `json:"count_before"`
		Count       int
		replaced    bool
	}
	changes := make([]change, 8)
	var operators errgroup.Group
	for i := range changes {
		cmd := rig.Command(t, []string{"NATS_URL=" + r.URL}, "assign", "scale", strconv.Itoa(3+i), "--json")
		operators.Go(func() error {
			out, err := cmd.CombinedOutput()
			if err == nil {
				return json.Unmarshal(out, &changes[i])
			}
			changes[i] = change{Count: 3 + i, replaced: true}
			_, err = fmt.Sscanf(string(out), "delayer: the change was stored as version %d, but version", &changes[i].Version)
			return err
		})
	}
	rig.Must(0, operators.Wait())(t)
	slices.SortFunc(changes, func(a, b change) int { return int(a.Version) - int(b.Version) })
	for i := 1; i < len(changes); i++ {
		rig.Equal(t, "version", changes[i].Version, changes[i-1].Version+1)
		if !changes[i].replaced {
			rig.Equal(t, "what it found", changes[i].CountBefore, changes[i-1].Count)
		}
	}
	last, stored := changes[len(changes)-1], rig.Must(r.Fleet("").Read(r.Ctx()))(t)
	rig.Equal(t, "the last holds", last.Count == stored.Count && !last.replaced, true)

	// Two instances ask for one vacant index.
	var won atomic.Int64
	for _, seat := range stored.Seats {
		operators.Go(func() error {
			if _, err := r.Fleet("").Apply(t.Context(), fleet.Move(seat.ID, []int{2}, false)); err == nil {
				won.Add(1)
			} else if !strings.Contains(err.Error(), "holds index 2") {
				return err
			}
			return nil
		})
	}
	rig.Must(0, operators.Wait())(t)
	rig.Equal(t, "winners", won.Load(), 1)
}

func TestAnInstanceAtWorkOutlivesAPartitionThatItCannotAdopt(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 2})
	other := r.Sidecar(sidecar.Config{})
	rig.Must(r.JS.Publish(r.Ctx(), "_DELAYER.1.manifest", []byte("DLYM\x63 from the future")))(t)
	other.Halt()
	r.EndLeases()
	r.Eventually("it says why", func() bool {
		return strings.Contains(fmt.Sprint(r.Status().Problems), "partition 1 cannot be taken over")
	})
	inbox := r.Listen(subjectIn(0, 2))
	r.Publish(subjectIn(0, 2), "flows", now)
	inbox.Expect("flows")
}

func TestAnAssignmentOfANewerFormatIsRefusedByNameAndLeftUntouched(t *testing.T) {
	r, first := running(t)
	first.Stop()
	const key = "$KV.DELAYER_CONTROL.assignment"
	for value, says := range map[string]string{`{"format":2,"count":"new"}`: "has format 2", `{"format":1,"count":3}`: "cannot be read"} {
		stored := rig.Must(r.JS.Publish(r.Ctx(), key, []byte(value)))(t)
		rig.Contains(t, failureOf(r, sidecar.Config{}), key, says)
		rig.Contains(t, r.CLI(1, "assign", "scale", "2"), says)
		rig.Equal(t, "the key's revision", r.Last("KV_DELAYER_CONTROL", key).Sequence, stored.Sequence)
	}
}
