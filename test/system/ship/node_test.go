package ship

import (
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestTheNodeExamplePrintsWhatItsPageShows(t *testing.T) {
	t.Parallel()
	rig.Tool(t, "node")
	examples := workDir{t: t, dir: checkout + "/examples"}
	home := emptyDir(t)
	for _, name := range []string{"package.json", "package-lock.json", "shop.js"} {
		home.write(name, examples.read("order-timeout-node/"+name), 0o644)
	}
	namesRegistry := strings.Contains(home.read("package-lock.json"), `"resolved"`)
	rig.Equal(t, "whether the lock file names a registry", namesRegistry, false)
	home.run("npm", "ci", "--prefer-offline", "--ignore-scripts", "--no-audit")

	r := rig.New(t, nil)
	r.Sidecar(sidecar.Config{})
	_, shown, _ := strings.Cut(examples.read("README.md"), "<!-- test: sample -->")
	want := strings.TrimSpace(strings.ReplaceAll(shown, "\n    ", "\n"))
	rig.Equal(t, "the output", home.with("NATS_URL="+r.URL).run("node", "shop.js"), want)
}
