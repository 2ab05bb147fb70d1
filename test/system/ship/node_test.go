package ship

import (
	"os"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestTheNodeExamplePrintsWhatItsPageShows(t *testing.T) {
	t.Parallel()
	rig.Tool(t, "node")
	examples, home := place{t: t, dir: checkout + "/examples"}, place{t: t, dir: t.TempDir()}
	for _, name := range []string{"package.json", "package-lock.json", "shop.js"} {
		rig.Must(0, os.WriteFile(home.path(name), []byte(examples.read("order-timeout-node/"+name)), 0o644))(t)
	}
	rig.Equal(t, "the lock file names a registry", strings.Contains(home.read("package-lock.json"), `"resolved"`), false)
	home.run("npm", "ci", "--prefer-offline", "--ignore-scripts", "--no-audit")

	r := rig.New(t, nil)
	r.Sidecar(sidecar.Config{})
	_, shown, _ := strings.Cut(examples.read("README.md"), "<!-- test: sample -->")
	rig.Equal(t, "the output", home.with("NATS_URL="+r.URL).run("node", "shop.js"), strings.TrimSpace(strings.ReplaceAll(shown, "\n    ", "\n")))
}
