//go:build unix

package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// fault harms the ith server or sidecar, calls last, and undoes the harm.
type fault struct {
	name string
	do   func(i int, last func())
}

func restart(processes *[size]*process, signal syscall.Signal) func(int, func()) {
	return func(i int, last func()) {
		processes[i].stop(signal)
		last()
		processes[i].start()
	}
}

func freeze(processes *[size]*process) func(int, func()) {
	return func(i int, last func()) {
		processes[i].signal(syscall.SIGSTOP)
		last()
		processes[i].signal(syscall.SIGCONT)
	}
}

// hinder loses what the links have held if sever is set, and otherwise lets it arrive late.
func hinder(links func(i int) []*link, h harm, sever bool) func(int, func()) {
	return func(i int, last func()) {
		for _, l := range links(i) {
			l.do(h)
		}
		last()
		for _, l := range links(i) {
			if sever {
				l.sever()
			}
			l.do(harm{})
		}
	}
}

// serverFaults come one at a time, so that a majority is usually left.
func (c *cluster) serverFaults(random *rand.Rand) []fault {
	both := func(i int) []*link { return []*link{c.routes[i], c.routes[(i+size-1)%size]} }
	return []fault{
		{"kill a server", restart(&c.servers, syscall.SIGKILL)},
		{"restart a server", restart(&c.servers, syscall.SIGTERM)},
		{"freeze a server", freeze(&c.servers)},
		{"isolate a server, and deliver late", hinder(both, cutOff, false)},
		{"isolate a server, and lose the traffic", hinder(both, cutOff, true)},
		{"part two servers", hinder(func(i int) []*link { return c.routes[i : i+1] }, cutOff, true)},
		{"change a stream's leader", func(int, func()) {
			_ = c.Conn.PublishRequest("$JS.API.STREAM.LEADER.STEPDOWN."+streamNames[random.IntN(len(streamNames))], "unheard", nil)
		}},
		{"kill every server", func(_ int, last func()) {
			kill := restart(&c.servers, syscall.SIGKILL)
			kill(0, func() { kill(1, func() { kill(2, last) }) })
		}},
	}
}

func (c *cluster) sidecarFaults() []fault {
	doors := func(i int) []*link { return c.doors[i] }
	return []fault{
		{"kill a sidecar", restart(&c.sidecars, syscall.SIGKILL)},
		{"restart a sidecar", restart(&c.sidecars, syscall.SIGTERM)},
		{"freeze a sidecar", freeze(&c.sidecars)},
		{"isolate a sidecar, and deliver late", hinder(doors, cutOff, false)},
		{"isolate a sidecar, and lose the traffic", hinder(doors, cutOff, true)},
		{"lose the replies to a sidecar", hinder(doors, harm{holdsReplies: true}, true)},
		{"hold back what a sidecar sends", hinder(doors, harm{holdsRequests: true}, false)},
		{"slow a sidecar's links", hinder(doors, harm{delay: 150 * time.Millisecond}, false)},
		{"kill every sidecar", func(_ int, last func()) {
			kill := restart(&c.sidecars, syscall.SIGKILL)
			kill(0, func() { kill(1, func() { kill(2, last) }) })
		}},
	}
}

// changes are an operator's. Amid faults they may fail, and then may or may not have applied.
func (c *cluster) changes(random *rand.Rand) []fault {
	delayer, version := rig.Must(client.New(c.Conn))(c.T), 0
	assign := func(args ...string) {
		ctx, stop := context.WithTimeout(c.T.Context(), 5*time.Second)
		defer stop()
		_ = exec.CommandContext(ctx, c.sidecars[0].path, append([]string{"assign", "--no-context", "-s", strings.Join(c.addresses[:], ",")}, args...)...).Run()
	}
	return []fault{
		{"swap the processors", func(int, func()) {
			version++
			_, _ = delayer.ApplyProcessors(c.T.Context(), "", fmt.Sprintf(
				"processors: [{name: first, headers: {set: {%s: v%d}}}, {name: second, headers: {set: {%s: v%[2]d}}}]", firstStamp, version, secondStamp))
		}},
		{"rescale", func(int, func()) { assign("scale", []string{"1", "2", "3", "4", "auto", "auto"}[random.IntN(6)]) }},
		{"swap two indexes", func(i int, _ func()) { assign("set", fmt.Sprint(i), fmt.Sprint((i+1)%size), "--swap") }},
	}
}

// journal counts the faults, and writes down when each began and ended.
type journal struct {
	mu     sync.Mutex
	file   *os.File
	counts map[string]int
}

func (j *journal) note(event, name string, i int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if _, _ = fmt.Fprintln(j.file, time.Now().UTC().Format(time.StampMilli), event, name, i); event == "begin" {
		j.counts[name]++
	}
}

// wreak harms servers and sidecars at once until the context ends, and leaves them all running. It returns the counts by name.
func (c *cluster) wreak(ctx context.Context, seed uint64) (faults, changes map[string]int) {
	file := rig.Must(os.Create(filepath.Join(c.dir, "faults.log")))(c.T)
	defer func() { _ = file.Close() }()
	harms, operations := &journal{file: file, counts: map[string]int{}}, &journal{file: file, counts: map[string]int{}}
	var lanes sync.WaitGroup
	lane := func(number uint64, j *journal, rest time.Duration, kinds func(*rand.Rand) []fault) {
		random := rand.New(rand.NewPCG(seed, number))
		between := func(least, most time.Duration) bool {
			return wait.Sleep(ctx, least+time.Duration(random.Int64N(int64(most-least))))
		}
		all := kinds(random)
		lanes.Go(func() {
			for between(rest/2, 3*rest/2) {
				f, i := all[random.IntN(len(all))], random.IntN(size)
				// These stop everything, and a run should be mostly races.
				if strings.Contains(f.name, "every") && random.IntN(3) > 0 {
					f = all[0]
				}
				j.note("begin", f.name, i)
				// On both sides of a lease and of an election.
				f.do(i, func() { between(200*time.Millisecond, 9*time.Second) })
				j.note("end", f.name, i)
			}
		})
	}
	lane(1, harms, 18*time.Second, c.serverFaults)
	lane(2, harms, 6*time.Second, func(*rand.Rand) []fault { return c.sidecarFaults() })
	lane(3, operations, 8*time.Second, c.changes)
	lanes.Wait()
	return harms.counts, operations.counts
}
