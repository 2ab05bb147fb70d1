package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var exampleResults = results{
	"steady-1k": {
		delayerName:  {{steadyP99: 3}, {steadyP99: 2}, {steadyP99: 4}},
		releasedName: {{steadyP99: 6}},
		builtInName:  {{steadyP99: 30}},
	},
	"cancel": {
		delayerName:  {{cancelRate: 50_000, recordedRate: 30_000}},
		releasedName: {{recordedRate: 40_000}},
		builtInName:  {{cancelRate: 60_000}},
	},
}

func expectLines(t *testing.T, text string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(text, line) {
			t.Errorf("%q is not in:\n%s", line, text)
		}
	}
}

func TestTheTerminalShowsTheRatiosToTheReleasedVersion(t *testing.T) {
	expectLines(t, exampleResults.samples().terminalReport(),
		"| p99 lateness at 1,000/s, ms | 3.0 (2.0 to 4.0) | 6.0 | ×2.0 |",
		"in the bucket, per s | 30k | 40k | ×0.75 |",
		"×10 in the column built-in, and the aim is ×25",
	)
}

func TestThePerformancePageIsWrittenBetweenItsMarkers(t *testing.T) {
	page := filepath.Join(t.TempDir(), "performance.md")
	before, err := os.ReadFile("../../docs/internals/performance.md")
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(page, before, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := exampleResults.writePage(page); err != nil {
		t.Fatal(err)
	}
	after, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	expectLines(t, string(after),
		"| p99 lateness at 1,000/s | 3.0 ms | 30 ms |\n| Cancels by header | 50k/s | 60k/s |\n\n![",
		"| 30k | against 60k: **×0.50** |",
		"Repetitions of each: 3 (but 1 of `cancel`)",
		"## Method",
	)
}

func TestTheTwoVersionsAlternateInGoingFirst(t *testing.T) {
	o := &options{releasedBinary: "path"}
	if err := o.peers.UnmarshalText(nil); err != nil {
		t.Fatal(err)
	}
	w := workload{peers: natsPeers}
	for repeat, want := range [][]string{
		{delayerName, releasedName, builtInName, plainName},
		{releasedName, delayerName, builtInName, plainName},
	} {
		if got := peerOrder(o, w, repeat); !slices.Equal(got, want) {
			t.Errorf("repeat %d: got %v, want %v", repeat, got, want)
		}
	}
}
