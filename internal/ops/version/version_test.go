package version

import (
	"runtime/debug"
	"testing"
)

func TestAVersionIsTheModulesOrElseTheStamp(t *testing.T) {
	built := func(version string) *debug.BuildInfo {
		return &debug.BuildInfo{Main: debug.Module{Path: module, Version: version}}
	}
	asDependency := func(replace *debug.Module) *debug.BuildInfo {
		return &debug.BuildInfo{
			Main: debug.Module{Path: "example.com/shop", Version: "v9.0.0"},
			Deps: []*debug.Module{{Path: module, Version: "v1.2.3", Replace: replace}},
		}
	}
	for _, c := range []struct {
		info        *debug.BuildInfo
		stamp, want string
	}{
		{built("v1.2.3"), "", "1.2.3"},
		{built("v1.2.3+dirty"), "1.2.3", "1.2.3+dirty"},
		{built("v1.2.4-0.20270304150000-0123456789ab"), "", "1.2.4-0.20270304150000-0123456789ab"},
		{built("(devel)"), "", "0.0.0-dev"},
		{built("(devel)"), " v1.2.3-rc.1\n", "1.2.3-rc.1"},
		{built("(devel)"), "v1.2.3-4-g0123abc-dirty", "1.2.3-4-g0123abc-dirty"},
		{built("(devel)"), "0123abc", "0.0.0-dev+0123abc"},
		{built("(devel)"), "1.02.3", "0.0.0-dev+1.02.3"},
		{built("(devel)"), "feature/new_ui", "0.0.0-dev+feature.new.ui"},
		{asDependency(nil), "", "1.2.3"},
		{asDependency(&debug.Module{Path: "../delayer", Version: "(devel)"}), "", "0.0.0-dev"},
		{asDependency(&debug.Module{Path: "example.com/fork", Version: "v1.3.0"}), "", "1.3.0"},
	} {
		if got := Of(c.info, c.stamp); got != c.want || !semVer.MatchString(got) {
			t.Errorf("%s with the stamp %q: got %q, want %q", c.info.Main.Version, c.stamp, got, c.want)
		}
	}
}
