package tracker

import (
	"math/rand/v2"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// One operation of each benchmark is one message. The messages have IDs, are spread over 100 subjects,
// and are due in random order. Give -benchtime a count, such as 500000x, to fix the partition's size.

var benchSettings = model.Settings{History: int64(time.Hour), HistoryLimit: 6 << 20, IndexLimit: 1 << 40}

// benchEntries returns the entries that schedule count messages.
func benchEntries(count int) []model.Entry {
	random := rand.New(rand.NewPCG(1, 2))
	entries := make([]model.Entry, count)
	for i := range entries {
		entries[i] = model.Entry{
			Subject: "orders." + strconv.Itoa(i%100),
			Due:     1 + random.Int64N(int64(time.Minute)),
			Content: &model.Content{ID: "order-" + strconv.Itoa(i), Size: 128},
		}
	}
	return entries
}

func (s *script) entries(entries []model.Entry) {
	for i := range entries {
		s.entry(entries[i])
	}
}

func heapBytes() float64 {
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return float64(memory.HeapAlloc)
}

func BenchmarkSchedule(b *testing.B) {
	entries := benchEntries(b.N)
	s := newScript(benchSettings)
	before := heapBytes()
	b.ReportAllocs()
	b.ResetTimer()
	s.entries(entries)
	b.StopTimer()
	b.ReportMetric((heapBytes()-before)/float64(b.N), "B/row")
	runtime.KeepAlive(entries)
	runtime.KeepAlive(s)
}

func BenchmarkAdmit(b *testing.B) {
	s := newScript(benchSettings)
	raw := model.RawEntry{
		Time:     int64(origin),
		Target:   "orders.timeout",
		Header:   map[string][]string{header.In: {"15m"}, header.ID: {"order-42"}, "traceparent": {"00-ab-cd-01"}},
		BodySize: 128,
	}
	b.ReportAllocs()
	for b.Loop() {
		s.Admit(&raw)
	}
}

func BenchmarkCancel(b *testing.B) {
	entries := benchEntries(b.N)
	s := newScript(benchSettings)
	s.entries(entries)
	for i, scheduled := range entries {
		entries[i] = model.Entry{Subject: scheduled.Subject, CancelIDs: []string{scheduled.Content.ID}}
	}
	b.ReportAllocs()
	b.ResetTimer()
	s.entries(entries)
}

// BenchmarkRound measures choosing, releasing and settling, in rounds of 512 messages.
func BenchmarkRound(b *testing.B) {
	s := newScript(benchSettings)
	s.entries(benchEntries(b.N))
	b.ReportAllocs()
	b.ResetTimer()
	for !s.Empty() {
		s.round(time.Minute, 512, model.Accepted)
	}
}
