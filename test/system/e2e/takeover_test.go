package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// A sidecar logs one of these when it has missed another, and has tried to ask that one's server.
const (
	leaseEnded   = "so its lease is ended"
	leaseDecides = "may be alive, so its lease decides"
)

// epochs returns the epochs of a deployment with two partitions, once each has delivered a message.
func epochs(r *rig.Rig) string {
	r.T.Helper()
	const partitions = 2
	id := fmt.Sprint(time.Now().UnixNano())
	for partition := range partitions {
		subject := subjectIn(partition, partitions)
		inbox := r.Listen(subject)
		r.Eventually("the log takes a message", func() bool {
			msg := rig.Msg("delay."+subject, id, now, "Nats-Msg-Id:"+id+subject)
			reply, err := r.Conn.RequestMsg(msg, time.Second)
			return err == nil && !strings.Contains(string(reply.Data), "error")
		})
		inbox.Expect(id)
	}
	var epochs []uint64
	r.AwaitStatus("every partition reports its epoch", func(status api.StatusReply) bool {
		epochs = nil
		for _, partition := range status.Partitions {
			if partition.Epoch > 0 {
				epochs = append(epochs, partition.Epoch)
			}
		}
		return len(epochs) == partitions
	})
	return fmt.Sprint(epochs)
}

func requireNoLeaseEnded(t *testing.T, output *rig.Output) {
	t.Helper()
	if strings.Contains(output.String(), leaseEnded) {
		t.Fatalf("a sidecar logged %q", leaseEnded)
	}
}

func TestAPeerEndsTheLeaseOfAKilledInstance(t *testing.T) {
	r := bare(t)
	survivor := r.Sidecar(sidecar.Config{Partitions: 2})
	victim := r.Serve()
	r.AwaitPartitionCounts(1, 1)
	// This subscriber turns each "no responders" into silence.
	rig.Must(r.Conn.Subscribe(">", func(*nats.Msg) {}))(t)
	rig.Must(0, r.Conn.Flush())(t)

	victim.Signal(os.Kill)
	survivor.AwaitLog(leaseEnded)
	rig.Equal(t, "claims", epochs(r), "[1 3]")
}

func TestAReplacementEndsTheLeaseOfTheOnlyInstance(t *testing.T) {
	tests := newConcurrentSubtests(t)
	defer tests.Wait()
	for name, flags := range map[string][]string{"same index": {"--instance-index", "0"}, "no index": nil} {
		tests.run(name, func(t *testing.T) {
			r := rig.New(t, nil)
			flags := append(flags, "--partitions", "2")
			victim := r.Serve(flags...)
			victim.AwaitLog("dispatching")
			victim.Signal(os.Kill)
			victim.Exit()

			r.Serve(flags...).AwaitLog(leaseEnded)
			rig.Equal(t, "claims", epochs(r), "[2 2]")
			rig.Equal(t, "indexes", fmt.Sprint(r.AwaitPartitionCounts(2).Instances[0].Indexes), "[0]")
		})
	}
	tests.run("embedded server", func(t *testing.T) {
		store := filepath.Join(t.TempDir(), "store")
		serve := func() *rig.Process {
			return rig.Spawn(t, rig.Command(t, nil,
				"serve", "--embedded", "--store", store, "--listen", "127.0.0.1:0", "--http", "off", "--partitions", "1"))
		}
		victim := serve()
		victim.AwaitLog("dispatching")
		victim.Signal(os.Kill)
		victim.Exit()
		replacement := serve()
		replacement.AwaitLog(leaseEnded)
		replacement.AwaitLog("dispatching")
	})
}

func TestAnInstanceWhoseLeaseWasEndedByMistakeJoinsAgain(t *testing.T) {
	r := bare(t)
	other := r.Sidecar(sidecar.Config{Partitions: 2})
	proxy := r.Proxy()
	r.Launch(r.Connect(proxy.URL), sidecar.Config{})
	r.AwaitPartitionCounts(1, 1)
	proxy.Sever()
	other.AwaitLog(leaseEnded)
	r.AwaitPartitionCounts(2)
	proxy.Release()
	r.AwaitPartitionCounts(1, 1)
	rig.Equal(t, "claims", epochs(r), "[1 4]")
}

func TestALoginThatCannotLookOrBeFoundGoesByTheLease(t *testing.T) {
	tests := newConcurrentSubtests(t)
	defer tests.Wait()
	denied := &server.SubjectPermission{Deny: []string{"_DELAYER.presence.>"}}
	for name, permissions := range map[string]*server.Permissions{
		"publish":   {Publish: denied},
		"subscribe": {Subscribe: denied},
	} {
		tests.run(name, func(t *testing.T) {
			r := rig.New(t, func(o *server.Options) {
				o.Users = []*server.User{{Username: "full"}, {Username: "narrow", Permissions: permissions}}
				o.NoAuthUser = "full"
			})
			r.SkipsBallast = true
			full := r.Sidecar(sidecar.Config{Partitions: 2})
			proxy := r.Proxy()
			narrow := r.Launch(r.Connect(proxy.URL, nats.UserInfo("narrow", "")), sidecar.Config{})
			r.AwaitPartitionCounts(1, 1)
			rig.Equal(t, "claims", epochs(r), "[1 2]")

			proxy.Sever()
			r.AwaitPartitionCounts(2)
			requireNoLeaseEnded(t, full.Output)
			requireNoLeaseEnded(t, narrow.Output)
		})
	}
}

func TestARestartOfTheOnlyServerMovesNoPartition(t *testing.T) {
	r := bare(t)
	quickLink, slowLink := r.Proxy(), r.Proxy()
	quick := r.Launch(r.Connect(quickLink.URL), sidecar.Config{Partitions: 2})
	quick.AwaitLog("msg=dispatching")
	slow := r.Launch(r.Connect(slowLink.URL), sidecar.Config{})
	r.AwaitPartitionCounts(1, 1)

	for round, killed := range []bool{false, true} {
		rig.Equal(t, "claims before", epochs(r), "[1 2]")
		// Clients hear nothing from a server that is killed, but the end of their connections.
		if killed {
			quickLink.Sever()
			slowLink.Sever()
		}
		r.Server.Stop()
		slowLink.Sever()
		quickLink.Release()
		r.StartServer()
		r.Eventually("one sidecar has missed the other", func() bool {
			requireNoLeaseEnded(t, quick.Output)
			return strings.Count(quick.String(), leaseDecides) > round
		})
		slowLink.Release()
		rig.Equal(t, "claims after", epochs(r), "[1 2]")
		awaitHeartbeats(r, 2)
	}
	requireNoLeaseEnded(t, slow.Output)
}

// awaitHeartbeats waits until a number of instances have each stored two heartbeats. By then they have found each other.
func awaitHeartbeats(r *rig.Rig, instances int) {
	r.T.Helper()
	heartbeats := rig.Must(r.Conn.SubscribeSync("$KV.DELAYER_CONTROL.member.*"))(r.T)
	defer func() { _ = heartbeats.Unsubscribe() }()
	seen := map[string]int{}
	for done := 0; done < instances; {
		subject := rig.Must(heartbeats.NextMsg(rig.Timeout))(r.T).Subject
		seen[subject]++
		if seen[subject] == 2 {
			done++
		}
	}
}

// fleetOnCluster is two sidecars on a splittableCluster. The watcher is on the majority, and knows the address of
// the server that is alone. The roamer is on that server, and can move to the majority once its way is released.
type fleetOnCluster struct {
	*splittableCluster
	watcher                *rig.Sidecar
	wayToAlone, wayToOther *rig.Proxy
}

func newFleetOnCluster(t *testing.T) fleetOnCluster {
	t.Helper()
	c := newSplittableCluster(t)
	r := c.majority
	r.SkipsBallast = true
	f := fleetOnCluster{splittableCluster: c, wayToAlone: c.alone.Proxy(), wayToOther: r.Proxy()}
	f.wayToOther.Sever()
	inOrder := []nats.Option{nats.IgnoreDiscoveredServers(), nats.DontRandomize()}
	f.watcher = r.Sidecar(sidecar.Config{Replicas: 3, Partitions: 2}, append(inOrder, func(o *nats.Options) error {
		o.Servers = append(o.Servers, f.wayToAlone.URL)
		return nil
	})...)
	r.Launch(r.Connect(f.wayToAlone.URL+","+f.wayToOther.URL, inOrder...), sidecar.Config{})
	r.AwaitPartitionCounts(1, 1)
	awaitHeartbeats(r, 2)
	return f
}

func (f fleetOnCluster) cutRoutes() {
	for _, link := range f.links {
		link.Sever()
	}
}

// requireNoMove lets the roamer reconnect once the watcher has missed it, and requires that no partition has moved.
func (f fleetOnCluster) requireNoMove() {
	r := f.majority
	r.Eventually("one sidecar has missed the other", func() bool {
		requireNoLeaseEnded(r.T, f.watcher.Output)
		return strings.Contains(f.watcher.String(), leaseDecides)
	})
	f.wayToAlone.Sever()
	f.wayToOther.Release()
	awaitHeartbeats(r, 2)
	rig.Equal(r.T, "claims", epochs(r), "[1 2]")
}

func TestAPeerOnAnotherServerEndsTheLeaseOfADeadInstance(t *testing.T) {
	t.Parallel()
	c := newSplittableCluster(t)
	r := c.majority
	r.SkipsBallast = true
	survivor := r.Sidecar(sidecar.Config{Replicas: 1, Partitions: 2})
	victim := c.alone.Proxy()
	r.Launch(r.Connect(victim.URL, nats.IgnoreDiscoveredServers()), sidecar.Config{})
	r.AwaitPartitionCounts(1, 1)
	victim.Sever()
	survivor.AwaitLog(leaseEnded)
	rig.Equal(t, "claims", epochs(r), "[1 3]")
}

func TestAServerThatStopsInAClusterMovesNoPartition(t *testing.T) {
	t.Parallel()
	f := newFleetOnCluster(t)
	// On a busy machine a stop can outlast a lease, and the roamer must not wait for its end.
	var stopping sync.WaitGroup
	defer stopping.Wait()
	stopping.Go(f.alone.Server.Stop)
	f.requireNoMove()
}

// These wait for elections.
func TestLongAServerThatFailsInAClusterMovesNoPartition(t *testing.T) {
	tests := newConcurrentSubtests(t)
	defer tests.Wait()
	tests.run("killed", func(t *testing.T) {
		f := newFleetOnCluster(t)
		f.leadAlone("KV_DELAYER_CONTROL")
		f.cutRoutes()
		f.wayToAlone.Sever()
		f.requireNoMove()
	})
	tests.run("cut off", func(t *testing.T) {
		f := newFleetOnCluster(t)
		f.cutRoutes()
		f.requireNoMove()
	})
}
