//go:build unix

package fuzz

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// BenchmarkGrowth shows what reading each sort of input costs at ten times the size.
func BenchmarkGrowth(b *testing.B) {
	benchmarkHeaders(b)
	benchmarkStoredFormats(b)
	benchmarkConfigFiles(b)
	benchmarkImportFiles(b)
}

func benchmarkHeaders(b *testing.B) {
	parseJob := func(headers map[string][]string) fuzzing.Job {
		return func() error {
			_, refusal := header.Parse(unpackHeaders(header.Pack(headers)), false, now)
			return asError(refusal)
		}
	}
	fuzzing.Growth(b, "headers", 100, func(n int) fuzzing.Job {
		return parseJob(unpackHeaders("Delayer-In:1s\n" + fuzzing.Numbered("Mine-%d:x\n", n)))
	})
	fuzzing.Growth(b, "header-spellings", 100, func(n int) fuzzing.Job {
		return parseJob(caseVariants(header.CancelTag, n))
	})
	fuzzing.Growth(b, "cron-runs", 100, func(n int) fuzzing.Job {
		return func() error {
			_, refusal := header.NextRuns("0 9 * * mon-fri", "Europe/Berlin", now, n)
			return asError(refusal)
		}
	})
}

func benchmarkStoredFormats(b *testing.B) {
	decodeJob := func(format storedFormat, data []byte) fuzzing.Job {
		return func() error { return format.decode(data) }
	}
	fuzzing.Growth(b, "record-releases", 100, func(n int) fuzzing.Job {
		return decodeJob(recordFormat, codec.EncodeRecord(&model.Record{Releases: make([]model.Release, n)}))
	})
	for _, size := range []int{1000, 6000} {
		fuzzing.Growth(b, "index-rows", size, func(n int) fuzzing.Job {
			return decodeJob(indexPageFormat, codec.EncodeIndex(samplePage(n).rows))
		})
		fuzzing.Growth(b, "index-rows-in-reused-buffer", size, func(n int) fuzzing.Job {
			data := codec.EncodeIndex(samplePage(n).rows)
			buffer := make([]codec.SegmentRow, n)
			return func() error {
				_, err := codec.DecodeIndex(data, buffer)
				return err
			}
		})
	}
	fuzzing.Growth(b, "page-bodies", 400, func(n int) fuzzing.Job {
		return decodeJob(bodyPageFormat, encodeBodyPage(samplePage(n)))
	})
	fuzzing.Growth(b, "holds", 1000, func(n int) fuzzing.Job {
		return decodeJob(holdsFormat, codec.EncodeHolds(make([]model.Hold, n)))
	})
}

func benchmarkConfigFiles(b *testing.B) {
	buildJob := func(text string) fuzzing.Job {
		return func() error {
			_, chain, err := buildConfig(text)
			chain.Unref()
			return err
		}
	}
	fuzzing.Growth(b, "config-processors", 25, func(n int) fuzzing.Job {
		return buildJob("processors:\n" + fuzzing.Numbered("- name: p%d\n  filter: body.n != %[1]d\n", n))
	})
	fuzzing.Growth(b, "config-values-on-a-line", 1000, func(n int) fuzzing.Job {
		subjects := fuzzing.Numbered(`"orders.%d",`, n) + `"a"`
		return buildJob(`{"processors":[{"name":"p","filter":"id != ''","subjects":[` + subjects + `]}]}`)
	})
	fuzzing.Growth(b, "config-yaml-values-on-a-line", 1000, func(n int) fuzzing.Job {
		subjects := fuzzing.Numbered("orders.%d, ", n) + "a"
		return buildJob(`processors: [{name: p, filter: id != "", subjects: [` + subjects + `]}]`)
	})
	fuzzing.Growth(b, "config-headers", 500, func(n int) fuzzing.Job {
		return buildJob("processors:\n- name: p\n  headers:\n    set:\n" + fuzzing.Numbered("      H%05d: x\n", n))
	})
}

func benchmarkImportFiles(b *testing.B) {
	importJob := func(text string) fuzzing.Job {
		return func() error {
			batches, _ := readImportFile(strings.NewReader(text))
			if bad := batches[0].Bad; len(bad) > 0 {
				return fmt.Errorf("%v", bad[0])
			}
			return nil
		}
	}
	fuzzing.Growth(b, "import-lines", 200, func(n int) fuzzing.Job {
		return importJob(fuzzing.Numbered(`{"subject":"orders.due","in":"15m","body":{"order":%d}}`+"\n", n))
	})
	fuzzing.Growth(b, "import-headers", 200, func(n int) fuzzing.Job {
		return importJob(`{"subject":"a","in":"1s","headers":{` + fuzzing.Numbered(`"H%d":"x",`, n) + `"A":"b"}}`)
	})
}
