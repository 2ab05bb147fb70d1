// Package version tells which delayer this is.
package version

import (
	"regexp"
	"runtime/debug"
	"strings"
)

const (
	module  = "github.com/nats-delayer/delayer"
	unknown = "0.0.0-dev"

	number     = `(0|[1-9]\d*)`
	identifier = `(0|[1-9]\d*|\d*[A-Za-z-][0-9A-Za-z-]*)`
)

// stamp is set by the linker, for a build that Go can tell no version of.
var stamp string

// StampSymbol is what the linker's -X calls the stamp.
const StampSymbol = module + "/internal/ops/version.stamp"

var (
	semVer = regexp.MustCompile(`^` + number + `\.` + number + `\.` + number + `(-` + identifier + `(\.` + identifier + `)*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?$`)
	word   = regexp.MustCompile(`[0-9A-Za-z-]+`)
)

// String is this build's version as SemVer with no "v", which is how a micro service must give it.
func String() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		info = &debug.BuildInfo{}
	}
	return Of(info, stamp)
}

// Of is the version of a build. What Go knows, from the module or from git, overrules the stamp.
// A stamp that is not SemVer, such as a commit, is kept as build metadata.
func Of(info *debug.BuildInfo, stamp string) string {
	for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
		if m.Path != module {
			continue
		}
		if m.Replace != nil {
			m = m.Replace
		}
		if version, known := strings.CutPrefix(m.Version, "v"); known {
			return version
		}
	}
	if version := strings.TrimPrefix(strings.TrimSpace(stamp), "v"); semVer.MatchString(version) {
		return version
	}
	if words := word.FindAllString(stamp, -1); words != nil {
		return unknown + "+" + strings.Join(words, ".")
	}
	return unknown
}
