package fuzz

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// now is the broker's time in these tests.
var now = time.Date(2027, 3, 4, 15, 0, 0, 0, time.UTC)

// deployment has the default name and prefix.
var deployment, _ = names.New("", "")

// addSeeds adds seeds to a fuzz target that takes one string.
func addSeeds(f *testing.F, texts ...string) {
	for _, text := range texts {
		f.Add(text)
	}
}

// refused reports whether there is a refusal. It fails the test unless the refusal has a documented
// code and a text of one line.
func refused(t *testing.T, refusal *problem.Error) bool {
	t.Helper()
	if refusal == nil {
		return false
	}
	fuzzing.OneLine(t, refusal.Text)
	if !slices.Contains(problem.Codes, refusal.Code) {
		t.Fatalf("the code %q is unknown", refusal.Code)
	}
	return true
}

// asError returns a refusal as an error, which is nil if the refusal is nil.
func asError(refusal *problem.Error) error {
	if refusal == nil {
		return nil
	}
	return refusal
}

// unpackHeaders returns the headers in a text that has one "Name:value" on each line.
func unpackHeaders(packed string) map[string][]string {
	headers := map[string][]string{}
	for name, value := range header.Unpack(packed) {
		headers[name] = append(headers[name], value)
	}
	return headers
}

// caseVariants returns count headers whose names differ only in letter case. The bits of each
// header's number say which of its letters are in upper case.
func caseVariants(name string, count int) map[string][]string {
	headers := map[string][]string{}
	for number := range count {
		letters := []byte(strings.ToLower(name))
		bits := number
		for i, letter := range letters {
			if letter == '-' {
				continue
			}
			if bits&1 == 1 {
				letters[i] = letter - 'a' + 'A'
			}
			bits >>= 1
		}
		headers[string(letters)] = []string{fmt.Sprint("t", number)}
	}
	return headers
}
