// Package version reports the version of delayer that is built into this program.
package version

import (
	"regexp"
	"runtime/debug"
	"strings"
)

const (
	module = "github.com/nats-delayer/delayer"
	// unknown is the version of a build for which no version can be found.
	unknown = "0.0.0-dev"
)

// stamp is set with the linker's -X flag, for a build in which Go does not know the version.
var stamp string

// StampSymbol is the name to give to the linker's -X flag to set the stamp.
const StampSymbol = module + "/internal/ops/version.stamp"

// The grammar of a semantic version, such as 1.2.3-rc.1+dirty.
const (
	number        = `(0|[1-9]\d*)`
	identifier    = `(0|[1-9]\d*|\d*[A-Za-z-][0-9A-Za-z-]*)`
	preRelease    = `-` + identifier + `(\.` + identifier + `)*`
	buildWord     = `[0-9A-Za-z-]+`
	buildMetadata = `\+` + buildWord + `(\.` + buildWord + `)*`
)

var (
	semVer = regexp.MustCompile(
		`^` + number + `\.` + number + `\.` + number + `(` + preRelease + `)?(` + buildMetadata + `)?$`)
	buildWords = regexp.MustCompile(buildWord)
)

// String returns this build's version. It is a semantic version without a leading "v", which is the
// form that a NATS micro service must give.
func String() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		info = &debug.BuildInfo{}
	}
	return Of(info, stamp)
}

// Of returns the version of a build. It prefers the version that Go has stored in the binary, from
// the module or from git, and otherwise uses the stamp. A stamp that is not a semantic version, such
// as a commit hash, becomes build metadata: "0.0.0-dev+0123abc".
func Of(info *debug.BuildInfo, stamp string) string {
	if version, found := moduleVersion(info); found {
		return version
	}
	version := strings.TrimPrefix(strings.TrimSpace(stamp), "v")
	if semVer.MatchString(version) {
		return version
	}
	words := buildWords.FindAllString(stamp, -1)
	if len(words) > 0 {
		return unknown + "+" + strings.Join(words, ".")
	}
	return unknown
}

// moduleVersion returns the version of delayer's module, which is either the main module or, in a
// program that embeds the sidecar, a dependency. Go gives "(devel)" if it knows no version.
func moduleVersion(info *debug.BuildInfo) (version string, found bool) {
	for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
		if m.Path != module {
			continue
		}
		if m.Replace != nil {
			m = m.Replace
		}
		if version, found := strings.CutPrefix(m.Version, "v"); found {
			return version, true
		}
	}
	return "", false
}
