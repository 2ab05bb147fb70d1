// Package fuzzing is what tests ask of every reader of input: errors fit to print, and a cost in
// step with the input. Only tests import it.
package fuzzing

import (
	"math"
	"runtime"
	"runtime/metrics"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

const (
	maxErrorBytes = 2 << 10
	// Slack covers what a reader takes whatever its input, and the steps in which the runtime counts.
	Slack = 4 << 20
)

// OneLine fails unless an error's text is one short printable line.
func OneLine(t testing.TB, text string) {
	t.Helper()
	if text == "" || len(text) > maxErrorBytes || !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsGraphic(r) }) {
		t.Fatalf("an error of %d bytes is not one short printable line: %.400q", len(text), text)
	}
}

// Refused reports whether there is an error, which must be OneLine.
func Refused(t testing.TB, err error) bool {
	t.Helper()
	if err != nil {
		OneLine(t, err.Error())
	}
	return err != nil
}

// Within fails if work allocates over Slack and the given bytes in all, freed or not. It counts for
// the whole process, so no test may run beside it.
func Within(t testing.TB, bytes int, work func()) {
	t.Helper()
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	before := sample[0].Value.Uint64()
	work()
	metrics.Read(sample)
	if used := sample[0].Value.Uint64() - before; used > uint64(Slack+bytes) {
		t.Fatalf("it allocated %d KiB, and may take %d", used>>10, (Slack+bytes)>>10)
	}
}

// Growth reports how many times the time and the memory a job takes at ten times its size. The two
// sizes take turns, and the quickest turn of each counts, so other load matters little.
func Growth(b *testing.B, size int, prepare func(size int) (job func())) {
	small, large := prepare(size), prepare(10*size)
	tenSmall := func() {
		for range 10 {
			small()
		}
	}
	quickest, allocated := [2]time.Duration{math.MaxInt64, math.MaxInt64}, [2]uint64{}
	var before, after runtime.MemStats
	for b.Loop() {
		for i, job := range []func(){tenSmall, large} {
			runtime.GC()
			runtime.ReadMemStats(&before)
			began := time.Now()
			job()
			quickest[i] = min(quickest[i], time.Since(began))
			runtime.ReadMemStats(&after)
			allocated[i] += after.TotalAlloc - before.TotalAlloc
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(quickest[0].Microseconds())/10, "µs-at-1x")
	b.ReportMetric(10*float64(quickest[1])/float64(quickest[0]), "time-ratio")
	b.ReportMetric(10*float64(allocated[1])/float64(allocated[0]), "bytes-ratio")
}
