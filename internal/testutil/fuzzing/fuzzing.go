// Package fuzzing has the checks that tests apply to all code that reads input: its errors must be
// fit to print, and the memory that it uses must be in proportion to the input. Only tests import it.
package fuzzing

import (
	"fmt"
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

// WantRefusal runs a subtest in which read must fail with a one-line error that contains wantText,
// and must allocate no more than limit bytes plus Slack.
func WantRefusal(t *testing.T, name, wantText string, limit int, read func() error) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		var err error
		Within(t, limit, func() { err = read() })
		if !Refused(t, err) || !strings.Contains(err.Error(), wantText) {
			t.Fatalf("got %v, want %q", err, wantText)
		}
	})
}

// Numbered formats each number from 0 to count-1, and joins the results. It makes large inputs.
func Numbered(format string, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}
