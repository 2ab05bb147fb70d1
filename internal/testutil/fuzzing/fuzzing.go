// Package fuzzing has the checks that tests apply to all code that reads input: its errors must be
// fit to print, and the memory that it uses must be in proportion to the input. Only tests import it.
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
	// Slack is the memory that Within allows on top of its limit. It covers fixed costs that do not
	// depend on the input, and the coarse steps in which the runtime counts allocations.
	Slack = 4 << 20
)

// OneLine fails the test unless the text of an error is one short, printable line.
func OneLine(t testing.TB, text string) {
	t.Helper()
	isUnprintable := func(r rune) bool { return !strconv.IsGraphic(r) }
	printable := utf8.ValidString(text) && !strings.ContainsFunc(text, isUnprintable)
	if text == "" || len(text) > maxErrorBytes || !printable {
		t.Fatalf("an error of %d bytes is not one short printable line: %.400q", len(text), text)
	}
}

// Refused reports whether err is not nil. It also checks the error's text with OneLine.
func Refused(t testing.TB, err error) bool {
	t.Helper()
	if err == nil {
		return false
	}
	OneLine(t, err.Error())
	return true
}

// Within calls work, and fails the test if it allocates more than limit bytes plus Slack. Memory
// that is freed again counts too. So do the allocations of the whole process, which means that no
// other test may run at the same time.
func Within(t testing.TB, limit int, work func()) {
	t.Helper()
	before := allocatedBytes()
	work()
	used := allocatedBytes() - before
	if allowed := uint64(limit + Slack); used > allowed {
		t.Fatalf("allocated %d KiB, want at most %d KiB", used>>10, allowed>>10)
	}
}

func allocatedBytes() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
