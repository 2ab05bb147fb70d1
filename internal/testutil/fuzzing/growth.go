//go:build unix

package fuzzing

import (
	"fmt"
	"math"
	"runtime"
	"syscall"
	"testing"
	"time"
)

// Job is the work that Growth measures. An error fails the benchmark.
type Job func() error

// Growth runs a sub-benchmark that reports how many times as much CPU time and memory a job takes
// at ten times the size. A ratio near 10 means that the cost is linear. The function prepare builds
// the input for a size, and is not measured.
//
// The two sizes are measured alternately, and the quickest time of each counts. So other load on
// the machine matters little.
func Growth(b *testing.B, name string, size int, prepare func(size int) Job) {
	b.Run(fmt.Sprintf("%s=%d", name, size), func(b *testing.B) {
		smallJob := prepare(size)
		largeJob := prepare(10 * size)
		tenSmall := cost{quickest: math.MaxInt64}
		oneLarge := cost{quickest: math.MaxInt64}
		for b.Loop() {
			tenSmall.measure(b, smallJob, 10)
			oneLarge.measure(b, largeJob, 1)
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(tenSmall.quickest.Microseconds())/10, "µs-at-1x")
		b.ReportMetric(10*float64(oneLarge.quickest)/float64(tenSmall.quickest), "time-ratio")
		b.ReportMetric(10*float64(oneLarge.allocated)/float64(tenSmall.allocated), "bytes-ratio")
	})
}

// cost has the least CPU time and the total bytes of all the measurements so far.
type cost struct {
	quickest  time.Duration
	allocated uint64
}

// measure takes one measurement, in which it calls the job the given number of times.
func (c *cost) measure(b *testing.B, job Job, times int) {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	start := cpuTime(b)
	for range times {
		if err := job(); err != nil {
			b.Fatal(err)
		}
	}
	c.quickest = min(c.quickest, cpuTime(b)-start)
	runtime.ReadMemStats(&after)
	c.allocated += after.TotalAlloc - before.TotalAlloc
}

// cpuTime returns the CPU time that the process has used so far.
func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
