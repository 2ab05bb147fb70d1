// Package gctune tunes Go's garbage collector for a process whose main job is the sidecar.
//
// By default Go lets the heap double between collections. That wastes memory when the heap is
// large, and collects all the time when it is small. The sidecar's large heaps mostly hold few pointers,
// so they are cheap to collect often. Its small heaps should be collected rarely, because a
// collection makes messages late. This package therefore allows a fixed amount of allocation
// between collections, and returns free memory to the system once the process is idle.
package gctune

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
)

const (
	interval = time.Second

	// minHeadroom is how much may be allocated between collections, however small the heap is.
	minHeadroom = 64 << 20
	// minPercent is how much a large heap may grow between collections.
	minPercent = 25

	// The process is idle after idleIntervals in a row that each allocated at most idleBytes.
	idleBytes     = 1 << 20
	idleIntervals = 3
)

// The collector belongs to the whole process, so all callers of Start share one tuner.
var shared struct {
	mu      sync.Mutex
	callers int
	stop    func()
}

// Start tunes the collector until stop is called. The last stop restores the setting that the first
// Start found. If GOGC or GOMEMLIMIT is set, the operator has tuned it, and Start does nothing.
func Start() (stop func()) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	shared.mu.Lock()
	defer shared.mu.Unlock()
	shared.callers++
	if shared.callers == 1 {
		shared.stop = startTuner()
	}
	return func() {
		shared.mu.Lock()
		defer shared.mu.Unlock()
		shared.callers--
		if shared.callers == 0 {
			shared.stop()
		}
	}
}

func startTuner() (stop func()) {
	original := int(read("/gc/gogc:percent"))
	t := &tuner{}
	t.adjust()

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for wait.Sleep(ctx, interval) {
			t.adjust()
		}
	})
	return func() {
		cancel()
		running.Wait()
		debug.SetGCPercent(original)
	}
}

// tuner remembers what the previous adjustment saw.
type tuner struct {
	percent int
	// allocated is the total of bytes allocated since the process started.
	allocated uint64
	// allocatedAtFree is that total when memory was last returned to the system.
	allocatedAtFree uint64
	// idleFor counts the idle intervals in a row.
	idleFor int
}

func (t *tuner) adjust() {
	live := max(read("/gc/heap/live:bytes"), minHeadroom/4)
	// A collection costs in proportion to the memory that holds pointers, such as the queues of many subjects.
	headroom := max(minHeadroom, read("/gc/scan/heap:bytes"))
	percent := int(max(100*headroom/live, minPercent))
	// Setting the percentage stops the world, so it is done only for a change.
	if percent != t.percent {
		t.percent = percent
		debug.SetGCPercent(percent)
	}

	allocated := read("/gc/heap/allocs:bytes")
	t.idleFor++
	if allocated-t.allocated > idleBytes {
		t.idleFor = 0
	}
	t.allocated = allocated
	if t.idleFor >= idleIntervals && allocated-t.allocatedAtFree > minHeadroom/4 {
		t.allocatedAtFree = allocated
		debug.FreeOSMemory()
	}
}

func read(metric string) uint64 {
	samples := []metrics.Sample{{Name: metric}}
	metrics.Read(samples)
	return samples[0].Value.Uint64()
}
