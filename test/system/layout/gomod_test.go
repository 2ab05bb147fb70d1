package layout

import (
	"encoding/json"
	"strings"
	"testing"
)

// goMod is the part of a go.mod that these tests read.
type goMod struct {
	Require []struct{ Path, Version string }
	Tool    []struct{ Path string }
}

func readGoMod(t *testing.T, dir string) goMod {
	t.Helper()
	var mod goMod
	if err := json.Unmarshal(runGo(t, "mod", "edit", "-json", checkout+"/"+dir+"/go.mod"), &mod); err != nil {
		t.Fatal(err)
	}
	if len(mod.Require) == 0 {
		t.Fatalf("%s/go.mod requires nothing", dir)
	}
	return mod
}

// toolModules are needed only to test the whole system, to benchmark it or to package it.
var toolModules = []string{
	"github.com/anishathalye/porcupine",
	"github.com/chromedp",
	"github.com/golangci",
	"github.com/goreleaser",
	"github.com/HdrHistogram",
	"github.com/hibiken/asynq",
	"github.com/nats-io/natscli",
	"github.com/yuin/goldmark",
	"golang.org/x/exp",
	"golang.org/x/tools",
	"mvdan.cc/sh",
}

// Whatever the root go.mod requires is in the module graph of every program that imports delayer.
func TestTheRootGoModHasNoTools(t *testing.T) {
	mod := readGoMod(t, ".")
	for _, required := range mod.Require {
		if isWithin(required.Path, toolModules...) {
			t.Errorf("the root go.mod requires %s; use it only in test/system or test/bench", required.Path)
		}
	}
	for _, tool := range mod.Tool {
		t.Errorf("the root go.mod has the tool %s; have the Makefile install it instead", tool.Path)
	}
}

// nats-server calls this SDK on its hot paths. Only the versions with this suffix compile those calls
// to nothing, and Go takes the plain version of the same number to be newer.
func TestEveryGoModKeepsTheAntithesisSDKInert(t *testing.T) {
	const sdk, suffix = "github.com/antithesishq/antithesis-sdk-go", "-default-no-op"
	for _, dir := range []string{".", "test/system", "test/bench"} {
		for _, required := range readGoMod(t, dir).Require {
			if required.Path == sdk && !strings.HasSuffix(required.Version, suffix) {
				t.Errorf("%s/go.mod has %s %s; go back to the version that ends in %s", dir, sdk, required.Version, suffix)
			}
		}
	}
}
