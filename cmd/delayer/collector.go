package main

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	paceInterval = time.Second
	// minHeadroom is what may be allocated between collections, however little is in use.
	minHeadroom = 64 << 20
	// The process is at rest after restTicks that each allocated less than restBytes.
	restBytes = 1 << 20
	restTicks = 3
)

// paceCollector tunes Go's garbage collector until stop is called, unless GOGC or GOMEMLIMIT does.
//
// By default the heap may double, and a small one is collected all the time. Here a large heap has
// few pointers, so it is cheap to collect often, and a small one should rather not make messages
// late. At rest, what is free goes back to the system at once.
func paceCollector() (stop func()) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		ticker := time.NewTicker(paceInterval)
		defer ticker.Stop()
		for p := (pacer{}); ; {
			p.pace()
			select {
			case <-stopping:
				return
			case <-ticker.C:
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

type pacer struct {
	// allocated and freedAt are totals since the start.
	allocated, freedAt uint64
	resting, percent   int
}

func (p *pacer) pace() {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(samples)
	live, allocated := max(samples[0].Value.Uint64(), minHeadroom/4), samples[1].Value.Uint64()
	// Setting it stops the world.
	if percent := int(max(100*minHeadroom/live, 25)); percent != p.percent {
		p.percent = percent
		debug.SetGCPercent(percent)
	}

	if p.resting++; allocated-p.allocated > restBytes {
		p.resting = 0
	}
	if p.allocated = allocated; p.resting >= restTicks && allocated-p.freedAt > minHeadroom/4 {
		p.freedAt = allocated
		debug.FreeOSMemory()
	}
}
