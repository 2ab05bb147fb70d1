package main

import (
	"strings"
	"testing"
)

func TestEveryPatchStillApplies(t *testing.T) {
	t.Chdir("../../..")
	for _, m := range mutants {
		if _, err := m.writeOverlay(t.TempDir()); err != nil {
			t.Errorf("%s: %v", m.name, err)
		}
	}
}

func TestAPatchThatNoLongerAppliesIsRefused(t *testing.T) {
	stale := mutant{name: "stale", patches: []patch{{"main.go", "no such text", ""}}}
	if _, err := stale.writeOverlay(t.TempDir()); err == nil || !strings.Contains(err.Error(), "no longer applies") {
		t.Fatalf("got %v", err)
	}
}
