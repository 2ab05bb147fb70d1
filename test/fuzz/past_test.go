package fuzz

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/expression"
	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/source"
)

// wantRefusal has read say why in one line, and allocate no more than the bytes and fuzzing.Slack.
func wantRefusal(t *testing.T, name, says string, bytes int, read func() error) {
	t.Run(name, func(t *testing.T) {
		var err error
		if fuzzing.Within(t, bytes, func() { err = read() }); !fuzzing.Refused(t, err) || !strings.Contains(err.Error(), says) {
			t.Fatalf("got %v, want %q", err, says)
		}
	})
}

// numbered joins a format's texts for 0 to count.
func numbered(format string, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

// spellings are names that differ only in letter case.
func spellings(name string, count int) map[string][]string {
	h := map[string][]string{}
	for i := range count {
		letters, bits := []byte(strings.ToLower(name)), i
		for at, letter := range letters {
			if letter != '-' {
				letters[at], bits = letter-byte(bits&1)*('a'-'A'), bits>>1
			}
		}
		h[string(letters)] = []string{fmt.Sprint("t", i)}
	}
	return h
}

func TestAHugeHeaderIsRefusedInLittleMemory(t *testing.T) {
	huge := strings.Repeat("X ", 4<<20)
	parse := func(h map[string][]string) func() error {
		return func() error {
			if _, refusal := header.Parse(h, true, now); refusal != nil {
				return refusal
			}
			return nil
		}
	}
	for name, says := range map[string]string{
		header.In: "128 bytes", header.At: "128 bytes", header.Until: "128 bytes", header.Jitter: "128 bytes", header.TimeZone: "unknown time zone",
		header.ID: "256 bytes", header.Tags: "256 bytes", header.Cancel: "256 bytes", header.Cron: "256 bytes", header.Count: "whole number", header.Missed: "use one of", header.Import: "remove it",
	} {
		h := map[string][]string{header.Cron: {"@daily"}, header.ID: {"a"}}
		h[name] = []string{huge}
		wantRefusal(t, name, says, 0, parse(h))
	}
	wantRefusal(t, "a name", "unknown header", 0, parse(map[string][]string{"Delayer-" + huge: {""}}))
	wantRefusal(t, "many tags", "more than 8", 0, parse(map[string][]string{header.In: {"1s"}, header.Tags: {numbered("%d,", 200_000)}}))
	wantRefusal(t, "many spellings", "given again", 0, parse(spellings(header.TimeZone, 4000)))
	wantRefusal(t, "a target", "at most 512", 0, func() error { return deployment.CheckTarget(huge) })
	long := "S:a=b " + strings.Repeat("x", 8<<20) + "=1"
	wantRefusal(t, "a source", "at most", 0, func() error {
		_, err := source.Parse(long)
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
	wantRefusal(t, "1 GiB", "over 256 KiB", 0, func() error {
		_, err := conf.Read(path)
		return err
	})
}

func TestAConfigFilePastALimitIsRefusedInLittleMemory(t *testing.T) {
	bomb := "a0: &a0 [x, x]\n"
	for i := range 12 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	const filter = "processors:\n- name: p\n  filter: "
	for name, c := range map[string]struct {
		text, says string
		mebibytes  int
	}{
		"text":                 {strings.Repeat("a\r\n", 4<<20), "over 256 KiB", 0},
		"aliases of aliases":   {bomb, "50000 values", 8},
		"aliases of text":      {"a: &a " + strings.Repeat("x", 100<<10) + "\nb: [" + strings.Repeat("*a,", 10_000) + "]", "1 MiB", 16},
		"an alias of itself":   {"a: &a [*a]", "32 levels", 0},
		"an unknown alias":     {"a: *" + strings.Repeat("x", 100<<10), "unknown anchor", 0},
		"open brackets":        {strings.Repeat("[", 256<<10), "32 levels", 16},
		"nested JSON":          {strings.Repeat(`{"a":`, 5000) + "1" + strings.Repeat("}", 5000), "32 levels", 16},
		"nested lists":         {strings.Repeat("- ", 100_000), "32 levels", 16},
		"values":               {"[" + strings.Repeat("a,", 130_000) + "]", "50000 values", maxBuildBytes >> 20},
		"processors":           {"processors:\n" + numbered("- name: p%d\n", 5000), "at most 256", 16},
		"an expression":        {filter + strings.Repeat("1+", 100_000), "at most 4096", 4},
		"nodes":                {filter + strings.Repeat("1+", 2000) + "1", "nodes", 0},
		"nested parentheses":   {filter + strings.Repeat("(", 4000), "write one like", 0},
		"a repeating pattern":  {filter + `id matches "` + strings.Repeat("a{1000}", 500) + `"`, "repeats", 0},
		"a repeating class":    {filter + `id matches "^\\pL{990}$"`, "its patterns", 0},
		"ranges in any case":   {filter + `id matches "(?i)` + strings.Repeat(`[B-\\x{1E942}]`, 100) + `[B-\U0001E942]"`, "its patterns", 0},
		"classes that merge":   {filter + `id matches "[` + strings.Repeat(`\\pL`, 1000) + `]"`, "its patterns", 0},
		"many patterns":        {"processors:\n" + numbered("- {name: p%d, filter: 'id matches \"(ab){999}\"'}\n", 200), "the file's patterns", 0},
		"aliases of a pattern": {filter + "&p id matches 'a{999}'\n- name: q\n  headers:\n    compute:\n" + numbered("      H%d: *p\n", 100), "the file's patterns", 0},
	} {
		wantRefusal(t, name, c.says, c.mebibytes<<20, func() error {
			_, _, err := build(c.text)
			return err
		})
	}
}

func TestAnExpressionThatGrowsIsStopped(t *testing.T) {
	msg := message(`{"text":"` + strings.Repeat("x", 100_000) + `","list":[` + strings.Repeat("1,", 2000) + `1]}`)
	for _, text := range []string{`replace(body.text, "x", body.text)`, `join(body.list, body.text)`, `len(map(body.list, body.text + "x"))`} {
		program, err := expression.Compile(text, expression.Text)
		if err != nil {
			t.Fatal(err)
		}
		wantRefusal(t, text, "over 8 MiB", 16<<20, func() error {
			_, err := program.Text(msg)
			return err
		})
	}
}

func TestAHugeImportLineIsPassedOver(t *testing.T) {
	parts, part := []io.Reader{}, bytes.Repeat([]byte("x"), maxPayload)
	for range 128 {
		parts = append(parts, bytes.NewReader(part))
	}
	parts = append(parts, strings.NewReader("\n"+`{"subject":"a","in":"1s"}`))
	// The buffer grows in steps to the 8 MiB that a line may have.
	wantRefusal(t, "128 MiB", "8 times the server's max_payload", 48<<20, func() error {
		batches, _ := readLines(io.MultiReader(parts...))
		if len(batches[0].Messages) != 1 || len(batches[0].Bad) != 1 {
			return nil
		}
		return fmt.Errorf("%s", batches[0].Bad[0].Error)
	})
}

func TestAFalseSizeIsRefusedBeforeItIsAllocated(t *testing.T) {
	for _, format := range []frame{index, bodies, endings, holds, contents} {
		stored := s2.Encode(nil, format.sample(t))
		_, sizeBytes := binary.Uvarint(stored)
		for _, size := range []uint64{64 << 20, 1 << 30, 1<<32 - 1} {
			data := format.sealStored(append(binary.AppendUvarint(nil, size), stored[sizeBytes:]...))
			fuzzing.Within(t, 0, func() { wantCorrupt(t, format.decode(data)) })
		}
	}
}

// Each byte of each fixture in turn becomes a large count, with as many bytes of rubbish behind it.
func TestAFalseCountIsRefusedBeforeItIsAllocated(t *testing.T) {
	const count = 1 << 18
	rubbish := bytes.Repeat([]byte{0xff}, count)
	for _, format := range []frame{record, order, manifest, exported, imports, index, bodies, holds, contents} {
		t.Run(format.fixture, func(t *testing.T) {
			sample := format.sample(t)
			for at := range sample {
				if sample[at] > 2 {
					continue // no list of a fixture is longer
				}
				data := format.seal(slices.Concat(binary.AppendUvarint(sample[:at:at], count), rubbish, []byte{0xff}))
				fuzzing.Within(t, 2*count, func() { wantCorrupt(t, format.decode(data)) })
			}
		})
	}
}
