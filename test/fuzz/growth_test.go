package fuzz

import (
	"fmt"
	"math"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/expression"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/tracker"
)

func rows(count int) (p page) {
	for i := range count {
		seq := uint64(i + 1)
		p.rows = append(p.rows, codec.Listed{Ordinal: i, Row: tracker.Row{Message: tracker.Message{
			Seq: seq, Subject: fmt.Sprint("orders.", i%100), Due: int64(i) * 1e6, Content: tracker.Content{ID: fmt.Sprint("order-", i)},
		}}})
		p.bodies = append(p.bodies, codec.Body{Seq: seq, Header: "Region:eu\n", Data: fmt.Appendf(nil, `{"order":%d,"note":"%0100x"}`, i, i*i)})
	}
	return p
}

func BenchmarkGrowth(b *testing.B) {
	grow := func(name string, size int, prepare func(size int) func() error) {
		b.Run(fmt.Sprintf("%s=%d", name, size), func(b *testing.B) {
			growth(b, size, func(size int) func() {
				job := prepare(size)
				return func() {
					if err := job(); err != nil {
						b.Fatal(err)
					}
				}
			})
		})
	}
	parsing := func(h map[string][]string) func() error {
		return func() error {
			if _, refusal := header.Parse(unpacked(header.Pack(h)), false, now); refusal != nil {
				return refusal
			}
			return nil
		}
	}
	decoding := func(format frame, data []byte) func() error { return func() error { return format.decode(data) } }
	building := func(text string) func() error {
		return func() error {
			_, chain, err := build(text)
			chain.Release()
			return err
		}
	}
	importing := func(text string) func() error {
		return func() error {
			if batches, _ := readLines(strings.NewReader(text)); len(batches[0].Bad) > 0 {
				return fmt.Errorf("%v", batches[0].Bad[0])
			}
			return nil
		}
	}

	grow("headers", 100, func(n int) func() error { return parsing(unpacked("Delayer-In:1s\n" + numbered("Mine-%d:x\n", n))) })
	grow("header-spellings", 100, func(n int) func() error { return parsing(spellings(header.CancelTag, n)) })
	grow("cron-runs", 100, func(n int) func() error {
		return func() error {
			if _, refusal := header.NextRuns("0 9 * * mon-fri", "Europe/Berlin", now, n); refusal != nil {
				return refusal
			}
			return nil
		}
	})
	grow("record-releases", 100, func(n int) func() error {
		return decoding(record, codec.EncodeRecord(&tracker.Record{Releases: make([]tracker.Release, n)}))
	})
	for _, size := range []int{1000, 6000} {
		grow("index-rows", size, func(n int) func() error { return decoding(index, codec.EncodeIndex(rows(n).rows)) })
		grow("index-rows-in-used-room", size, func(n int) func() error {
			data, room := codec.EncodeIndex(rows(n).rows), make([]codec.Listed, n)
			return func() error {
				_, err := codec.DecodeIndex(data, room)
				return err
			}
		})
	}
	grow("page-bodies", 400, func(n int) func() error { return decoding(bodies, encodeBodies(rows(n))) })
	grow("holds", 1000, func(n int) func() error { return decoding(holds, codec.EncodeHolds(make([]tracker.Hold, n))) })
	grow("config-processors", 25, func(n int) func() error {
		return building("processors:\n" + numbered("- name: p%d\n  filter: body.n != %[1]d\n", n))
	})
	grow("config-values-on-a-line", 1000, func(n int) func() error {
		return building(`{"processors":[{"name":"p","filter":"id != ''","subjects":[` + numbered(`"orders.%d",`, n) + `"a"]}]}`)
	})
	grow("config-headers", 500, func(n int) func() error {
		return building("processors:\n- name: p\n  headers:\n    set:\n" + numbered("      H%05d: x\n", n))
	})
	grow("expression-terms", 8, func(n int) func() error {
		text := numbered("body.n == %d || ", n) + "false"
		return func() error {
			_, err := expression.Compile(text, expression.Truth)
			return err
		}
	})
	grow("expression-list", 1000, func(n int) func() error {
		program, err := expression.Compile("all(body, # >= 0)", expression.Truth)
		msg := message("[" + numbered("%d,", n) + "0]")
		return func() error {
			if err == nil {
				_, err = program.Truth(msg, expression.Entry{})
			}
			return err
		}
	})
	grow("import-lines", 200, func(n int) func() error {
		return importing(numbered(`{"subject":"orders.due","in":"15m","body":{"order":%d}}`+"\n", n))
	})
	grow("import-headers", 200, func(n int) func() error {
		return importing(`{"subject":"a","in":"1s","headers":{` + numbered(`"H%d":"x",`, n) + `"A":"b"}}`)
	})
}

// growth reports how many times the processor time and the memory a job takes at ten times its size. The two
// sizes take turns, and the quickest turn of each counts, so other load matters little.
func growth(b *testing.B, size int, prepare func(size int) (job func())) {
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
			began := processorTime(b)
			job()
			quickest[i] = min(quickest[i], processorTime(b)-began)
			runtime.ReadMemStats(&after)
			allocated[i] += after.TotalAlloc - before.TotalAlloc
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(quickest[0].Microseconds())/10, "µs-at-1x")
	b.ReportMetric(10*float64(quickest[1])/float64(quickest[0]), "time-ratio")
	b.ReportMetric(10*float64(allocated[1])/float64(allocated[0]), "bytes-ratio")
}

func processorTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
