package fuzz

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/source"
)

func TestAHugeHeaderIsRefusedInLittleMemory(t *testing.T) {
	wantRefusal := func(name, want string, headers map[string][]string) {
		fuzzing.WantRefusal(t, name, want, 0, func() error {
			_, refusal := header.Parse(headers, true, now)
			return asError(refusal)
		})
	}

	huge := strings.Repeat("X ", 4<<20)
	for name, want := range map[string]string{
		header.In:       "128 bytes",
		header.At:       "128 bytes",
		header.Until:    "128 bytes",
		header.Jitter:   "128 bytes",
		header.TimeZone: "unknown time zone",
		header.ID:       "256 bytes",
		header.Tags:     "256 bytes",
		header.Cancel:   "256 bytes",
		header.Cron:     "256 bytes",
		header.Count:    "whole number",
		header.Missed:   "use once, skip or all",
		header.Import:   "remove it",
	} {
		headers := map[string][]string{header.Cron: {"@daily"}, header.ID: {"a"}}
		headers[name] = []string{huge}
		wantRefusal(name, want, headers)
	}

	manyTags := fuzzing.Numbered("%d,", 200_000)
	wantRefusal("a name", "unknown header", map[string][]string{"Delayer-" + huge: {""}})
	wantRefusal("many tags", "more than 8", map[string][]string{header.In: {"1s"}, header.Tags: {manyTags}})
	wantRefusal("many spellings", "is repeated", caseVariants(header.TimeZone, 4000))
}

func TestAHugeTargetOrSourceIsRefusedInLittleMemory(t *testing.T) {
	hugeTarget := strings.Repeat("X ", 4<<20)
	fuzzing.WantRefusal(t, "a target", "at most 512", 0, func() error {
		return asError(deployment.CheckTarget(hugeTarget))
	})
	hugeSource := "S:a=b " + strings.Repeat("x", 8<<20) + "=1"
	fuzzing.WantRefusal(t, "a source", "at most", 0, func() error {
		_, err := source.Parse(hugeSource)
		return err
	})
}

func TestAHugeConfigFileIsNotRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "rules.yaml")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(path, 1<<30); err != nil {
		t.Fatal(err)
	}
	fuzzing.WantRefusal(t, "1 GiB", "over 256 KiB", 0, func() error {
		_, err := conf.Read(path)
		return err
	})
}

func TestAConfigFilePastALimitIsRefusedInLittleMemory(t *testing.T) {
	// Each line of aliasBomb has nine aliases of the line before.
	aliasBomb := "a0: &a0 [x, x]\n"
	for i := range 12 {
		aliasBomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	longText := strings.Repeat("x", 100<<10)
	wideRanges := strings.Repeat(`[B-\\x{1E942}]`, 100) + `[B-\U0001E942]`
	manyPatterns := fuzzing.Numbered("- {name: p%d, filter: 'id matches \"(ab){999}\"'}\n", 200)
	manyAliases := "- name: q\n  headers:\n    compute:\n" + fuzzing.Numbered("      H%d: *p\n", 100)
	const filter = "processors:\n- name: p\n  filter: "

	for _, test := range []struct {
		name, text, want string
		limitMiB         int
	}{
		{"text", strings.Repeat("a\r\n", 4<<20), "over 256 KiB", 0},
		{"aliases of aliases", aliasBomb, "50000 values", 8},
		{"aliases of text", "a: &a " + longText + "\nb: [" + strings.Repeat("*a,", 10_000) + "]", "1 MiB", 16},
		{"an alias of itself", "a: &a [*a]", "32 levels", 0},
		{"an unknown alias", "a: *" + longText, "unknown anchor", 0},
		{"open brackets", strings.Repeat("[", 256<<10), "32 levels", 16},
		{"nested JSON", strings.Repeat(`{"a":`, 5000) + "1" + strings.Repeat("}", 5000), "32 levels", 16},
		{"nested lists", strings.Repeat("- ", 100_000), "32 levels", 16},
		{"values", "[" + strings.Repeat("a,", 130_000) + "]", "50000 values", maxBuildBytes >> 20},
		{"processors", "processors:\n" + fuzzing.Numbered("- name: p%d\n", 5000), "at most 256", 16},

		{"an expression", filter + strings.Repeat("1+", 100_000), "at most 4096", 4},
		{"nodes", filter + strings.Repeat("1+", 2000) + "1", "nodes", 0},
		{"nested parentheses", filter + strings.Repeat("(", 4000), "write one like", 0},

		{"a repeating pattern", filter + `id matches "` + strings.Repeat("a{1000}", 500) + `"`, "repeats", 0},
		{"a repeating class", filter + `id matches "^\\pL{990}$"`, "its patterns", 0},
		{"ranges in any case", filter + `id matches "(?i)` + wideRanges + `"`, "its patterns", 0},
		{"classes that merge", filter + `id matches "[` + strings.Repeat(`\\pL`, 1000) + `]"`, "its patterns", 0},
		{"many patterns", "processors:\n" + manyPatterns, "the file's patterns", 0},
		{"aliases of a pattern", filter + "&p id matches 'a{999}'\n" + manyAliases, "the file's patterns", 0},
	} {
		fuzzing.WantRefusal(t, test.name, test.want, test.limitMiB<<20, func() error {
			_, _, err := buildConfig(test.text)
			return err
		})
	}
}

func TestAHugeImportLineIsSkipped(t *testing.T) {
	chunk := bytes.Repeat([]byte("x"), maxPayload)
	var readers []io.Reader
	for range 128 {
		readers = append(readers, bytes.NewReader(chunk))
	}
	readers = append(readers, strings.NewReader("\n"+`{"subject":"a","in":"1s"}`))

	// The limit allows for a buffer that grows in steps to the 8 MiB that a line may have.
	fuzzing.WantRefusal(t, "128 MiB", "8 times the server's max_payload", 48<<20, func() error {
		batches, _ := readImportFile(io.MultiReader(readers...))
		first := batches[0]
		if len(first.Messages) != 1 || len(first.Bad) != 1 {
			return fmt.Errorf("%d good lines and %d bad lines", len(first.Messages), len(first.Bad))
		}
		return errors.New(first.Bad[0].Error)
	})
}

// Compressed data begins with its decompressed size, which this test replaces with a huge size.
func TestAFalseSizeIsRefusedBeforeItIsAllocated(t *testing.T) {
	for _, format := range []storedFormat{indexPageFormat, bodyPageFormat, historyFormat, holdsFormat, contentsFormat} {
		stored := s2.Encode(nil, format.fixturePayload(t))
		_, sizeLength := binary.Uvarint(stored)
		for _, falseSize := range []uint64{64 << 20, 1 << 30, 1<<32 - 1} {
			data := format.frame(slices.Concat(binary.AppendUvarint(nil, falseSize), stored[sizeLength:]))
			fuzzing.Within(t, 0, func() { wantCorrupt(t, format.decode(data)) })
		}
	}
}

// This test replaces each byte of a fixture that could be the length of a list with a large count,
// and follows it with that many bytes of rubbish.
func TestAFalseCountIsRefusedBeforeItIsAllocated(t *testing.T) {
	const count = 1 << 18
	falseCount := binary.AppendUvarint(nil, count)
	rubbish := bytes.Repeat([]byte{0xff}, count+1)
	for _, format := range []storedFormat{
		recordFormat, adminCommandFormat, manifestFormat, exportPageFormat, importBatchFormat,
		indexPageFormat, bodyPageFormat, holdsFormat, contentsFormat,
	} {
		t.Run(format.fixture, func(t *testing.T) {
			payload := format.fixturePayload(t)
			for i, value := range payload {
				if value > 2 {
					continue // No list in a fixture has more than two items.
				}
				data := format.compressAndFrame(slices.Concat(payload[:i], falseCount, rubbish))
				fuzzing.Within(t, 2*count, func() { wantCorrupt(t, format.decode(data)) })
			}
		})
	}
}
