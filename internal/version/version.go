// Package version tells which delayer this is.
package version

import (
	"runtime/debug"
	"strings"
)

const module = "github.com/nats-delayer/delayer"

// String is the module's version as SemVer with no "v", which is how a micro service must give it.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if version, known := strings.CutPrefix(m.Version, "v"); known && m.Path == module {
				return version
			}
		}
	}
	return "0.0.0-dev"
}
