// Package fuzzing is what tests ask of every reader of input: errors fit to print, and a cost in
// step with the input. Only tests import it.
package fuzzing

import (
	"runtime/metrics"
	"strconv"
	"strings"
	"testing"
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
