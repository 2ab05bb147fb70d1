//go:build unix

package chaos

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// A fault lasts for a random time in this range. So some faults are shorter than a lease or an
// election, and others are longer.
const (
	minFaultDuration = 200 * time.Millisecond
	maxFaultDuration = 9 * time.Second
)

// injectFaults disturbs the servers and the sidecars, and makes an operator's changes, all at the
// same time until the context ends. It leaves every process running. It returns how often each fault
// and each change was applied, by name.
func injectFaults(ctx context.Context, c *cluster, seed uint64) (faults, changes map[string]int) {
	journal := rig.Must(os.Create(filepath.Join(c.dir, "faults.log")))(c.t)
	defer func() { _ = journal.Close() }()

	// Server faults come one at a time, so that a majority of the servers is usually running.
	servers := newInjector(journal, rand.NewPCG(seed, 1), 18*time.Second)
	servers.faults = serverFaults(c, servers.random)
	sidecars := newInjector(journal, rand.NewPCG(seed, 2), 6*time.Second)
	sidecars.faults = sidecarFaults(c)
	operations := newInjector(journal, rand.NewPCG(seed, 3), 8*time.Second)
	operations.faults = newOperator(c, operations.random).changes()

	var running sync.WaitGroup
	for _, in := range []*injector{servers, sidecars, operations} {
		running.Go(func() { in.run(ctx) })
	}
	running.Wait()

	faults = maps.Clone(servers.counts)
	maps.Copy(faults, sidecars.counts)
	return faults, operations.counts
}

// fault is one way to disturb the cluster. Its functions take the number of the server or the
// sidecar to disturb.
type fault struct {
	name  string
	begin func(i int)
	// end undoes begin. It is nil if the fault is over as soon as begin returns.
	end func(i int)
	// stopsEverything marks a fault during which no message can be delivered.
	stopsEverything bool
}

// injector applies random faults from its list, one after another. It belongs to the goroutine that
// calls run. Set faults before run, and read counts after run has returned.
type injector struct {
	faults []fault
	random *rand.Rand
	// meanPause is the average time from the end of a fault to the beginning of the next.
	meanPause time.Duration
	// journal is the file that shows when each fault began and ended. The injectors share it.
	journal *os.File
	counts  map[string]int
}

func newInjector(journal *os.File, source rand.Source, meanPause time.Duration) *injector {
	return &injector{
		random:    rand.New(source),
		meanPause: meanPause,
		journal:   journal,
		counts:    map[string]int{},
	}
}

// run applies faults until the context ends. It undoes the last fault before it returns.
func (in *injector) run(ctx context.Context) {
	for in.sleep(ctx, in.meanPause/2, 3*in.meanPause/2) {
		f := in.faults[in.random.IntN(len(in.faults))]
		i := in.random.IntN(clusterSize)
		// The test should spend most of its time on races, and an outage has none. So two times in
		// three, use the first fault of the list instead, which kills a single process.
		if f.stopsEverything && in.random.IntN(3) > 0 {
			f = in.faults[0]
		}

		in.counts[f.name]++
		in.writeJournal("begin", f.name, i)
		f.begin(i)
		if f.end != nil {
			in.sleep(ctx, minFaultDuration, maxFaultDuration)
			f.end(i)
		}
		in.writeJournal("end", f.name, i)
	}
}

// sleep waits for a random time in a range. It returns false if the context ends first.
func (in *injector) sleep(ctx context.Context, shortest, longest time.Duration) bool {
	return wait.Sleep(ctx, shortest+time.Duration(in.random.Int64N(int64(longest-shortest))))
}

func (in *injector) writeJournal(step, name string, i int) {
	// A line is a single write, so the lines of different injectors do not mix.
	_, _ = fmt.Fprintln(in.journal, time.Now().UTC().Format(time.StampMilli), step, name, i)
}

func serverFaults(c *cluster, random *rand.Rand) []fault {
	var bothRoutes, oneRoute [clusterSize][]*link
	for i := range clusterSize {
		previous := (i + clusterSize - 1) % clusterSize
		bothRoutes[i] = []*link{c.routeLinks[i], c.routeLinks[previous]}
		oneRoute[i] = []*link{c.routeLinks[i]}
	}
	stepDown := func(int) {
		stream := streamNames[random.IntN(len(streamNames))]
		// The request needs a reply subject, but nothing waits for the reply.
		_ = c.conn.PublishRequest("$JS.API.STREAM.LEADER.STEPDOWN."+stream, "unheard", nil)
	}
	return []fault{
		restart("kill a server", c.servers, syscall.SIGKILL),
		restart("restart a server", c.servers, syscall.SIGTERM),
		freeze("freeze a server", c.servers),
		delayTraffic("isolate a server, and deliver its traffic late", bothRoutes, holdBothWays),
		loseTraffic("isolate a server, and lose its traffic", bothRoutes, holdBothWays),
		loseTraffic("break the route between two servers", oneRoute, holdBothWays),
		{name: "change a stream's leader", begin: stepDown},
		killAll("kill every server", c.servers),
	}
}

func sidecarFaults(c *cluster) []fault {
	links := c.sidecarLinks
	return []fault{
		restart("kill a sidecar", c.sidecars, syscall.SIGKILL),
		restart("restart a sidecar", c.sidecars, syscall.SIGTERM),
		freeze("freeze a sidecar", c.sidecars),
		delayTraffic("isolate a sidecar, and deliver its traffic late", links, holdBothWays),
		loseTraffic("isolate a sidecar, and lose its traffic", links, holdBothWays),
		loseTraffic("lose the replies to a sidecar", links, impairment{holdReplies: true}),
		delayTraffic("hold back what a sidecar sends", links, impairment{holdRequests: true}),
		delayTraffic("slow down a sidecar's links", links, impairment{delay: 150 * time.Millisecond}),
		killAll("kill every sidecar", c.sidecars),
	}
}

// restart returns a fault that stops a process with a signal, and later starts it again.
func restart(name string, processes [clusterSize]*process, signal syscall.Signal) fault {
	return fault{
		name:  name,
		begin: func(i int) { processes[i].stop(signal) },
		end:   func(i int) { processes[i].start() },
	}
}

// freeze returns a fault that suspends a process, and later resumes it.
func freeze(name string, processes [clusterSize]*process) fault {
	return fault{
		name:  name,
		begin: func(i int) { processes[i].signal(syscall.SIGSTOP) },
		end:   func(i int) { processes[i].signal(syscall.SIGCONT) },
	}
}

// killAll returns a fault that kills all the processes, and later starts them in reverse order.
func killAll(name string, processes [clusterSize]*process) fault {
	return fault{
		name: name,
		begin: func(int) {
			for _, p := range processes {
				p.stop(syscall.SIGKILL)
			}
		},
		end: func(int) {
			for _, p := range slices.Backward(processes[:]) {
				p.start()
			}
		},
		stopsEverything: true,
	}
}

// delayTraffic returns a fault that impairs a process's links. The traffic that the links have held
// arrives when the fault ends.
func delayTraffic(name string, links [clusterSize][]*link, how impairment) fault {
	return fault{
		name: name,
		begin: func(i int) {
			for _, l := range links[i] {
				l.impair(how)
			}
		},
		end: func(i int) {
			for _, l := range links[i] {
				l.restore()
			}
		},
	}
}

// loseTraffic is like delayTraffic, but the fault ends by closing the connections, so the traffic that
// the links have held is lost.
func loseTraffic(name string, links [clusterSize][]*link, how impairment) fault {
	f := delayTraffic(name, links, how)
	f.end = func(i int) {
		for _, l := range links[i] {
			l.sever()
			l.restore()
		}
	}
	return f
}

// Each version of the processors has two processors, and each of them writes the version into its
// own header. If the headers of a delivery differ, the message went through two versions.
const (
	firstProcessorHeader  = "First"
	secondProcessorHeader = "Second"

	// processorsFile takes the two header names and the version.
	processorsFile = `
processors:
  - {name: first, headers: {set: {%[1]s: v%[3]d}}}
  - {name: second, headers: {set: {%[2]s: v%[3]d}}}
`
)

// operator changes the deployment while it is under load. It ignores errors: during a fault a change
// may fail, and a change that failed may still have been applied. It belongs to its injector's
// goroutine.
type operator struct {
	cluster *cluster
	client  *client.Client
	random  *rand.Rand
	// processorsVersion counts the attempts to change the processors.
	processorsVersion int
}

func newOperator(c *cluster, random *rand.Rand) *operator {
	return &operator{cluster: c, client: rig.Must(client.New(c.conn))(c.t), random: random}
}

// changes returns the operator's changes in the form that an injector takes.
func (o *operator) changes() []fault {
	return []fault{
		{name: "swap the processors", begin: o.swapProcessors},
		{name: "rescale", begin: o.rescale},
		{name: "swap two instance indexes", begin: o.swapIndexes},
	}
}

func (o *operator) swapProcessors(int) {
	o.processorsVersion++
	file := fmt.Sprintf(processorsFile, firstProcessorHeader, secondProcessorHeader, o.processorsVersion)
	_, _ = o.client.ApplyProcessors(o.cluster.t.Context(), "", file)
}

func (o *operator) rescale(int) {
	counts := []string{"1", "2", "3", "4", "auto", "auto"}
	o.assign("scale", counts[o.random.IntN(len(counts))])
}

func (o *operator) swapIndexes(i int) {
	o.assign("set", strconv.Itoa(i), strconv.Itoa((i+1)%clusterSize), "--swap")
}

// assign runs "delayer assign" with the given arguments.
func (o *operator) assign(args ...string) {
	ctx, stop := context.WithTimeout(o.cluster.t.Context(), 5*time.Second)
	defer stop()
	servers := strings.Join(o.cluster.serverAddresses[:], ",")
	args = append([]string{"assign", "--no-context", "-s", servers}, args...)
	_ = exec.CommandContext(ctx, o.cluster.sidecars[0].binary, args...).Run()
}
