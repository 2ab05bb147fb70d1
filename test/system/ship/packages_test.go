package ship

import (
	"debug/buildinfo"
	"debug/elf"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	module  = "github.com/nats-delayer/delayer"
	release = "1.2.3-rc.1"
)

// likeDist makes a build share the packages that "make dist" has compiled.
var likeDist = []string{"CGO_ENABLED=0", "GOFLAGS=-trimpath -ldflags=-s"}

// tagged is a repository of the source, with one commit that is the release.
func tagged(t *testing.T) place {
	source := copySource(t)
	source.run("git", "init", "--quiet")
	source.run("git", "add", "--all")
	source.run("git", "commit", "--quiet", "--message", "Release")
	source.run("git", "tag", "v"+release)
	return source
}

func needLinux(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("skipped: this test runs what is built for Linux")
	}
}

func TestTheArchiveAndTheDebRunOutsideTheCheckout(t *testing.T) {
	needLinux(t)
	rig.Tool(t, "dpkg-deb")
	source := tagged(t)
	source.run("make", "dist", "PLATFORMS=linux/"+runtime.GOARCH)
	folder := "delayer_" + release + "_linux_" + runtime.GOARCH
	archive, deb := folder+".tar.gz", "delayer_1.2.3~rc.1_"+runtime.GOARCH+".deb"
	dist := place{t: t, dir: source.path("dist")}
	rig.Equal(t, "the checksums", dist.with("LC_ALL=C").run("sha256sum", "--check", "SHA256SUMS"), archive+": OK\n"+deb+": OK")
	rig.Equal(t, "what the build has changed", source.run("git", "status", "--porcelain"), "")

	t.Run("archive", func(t *testing.T) {
		t.Parallel()
		home := place{t: t, dir: t.TempDir()}
		home.run("tar", "-xzf", dist.path(archive))
		home.dir = home.path(folder)
		expectDemo(t, home.path("delayer"), release)
		expectStatic(t, home.path("delayer"))
		rig.Contains(t, home.read("LICENSE"), "Apache License")
		expectNotices(t, home.path("delayer"), home.read("THIRD-PARTY-LICENSES.txt"))
	})
	t.Run("deb", func(t *testing.T) {
		t.Parallel()
		root := place{t: t, dir: t.TempDir()}
		root.run("dpkg-deb", "--raw-extract", dist.path(deb), ".")
		expectDemo(t, root.path("usr/bin/delayer"), release)
		expectNotices(t, root.path("usr/bin/delayer"), root.read("usr/share/doc/delayer/THIRD-PARTY-LICENSES.txt"))
		root.run("md5sum", "--check", "DEBIAN/md5sums")
		root.run("dpkg", "--compare-versions", root.run("dpkg-deb", "--field", dist.path(deb), "Version"), "lt", "1.2.3")
		expectService(root)
	})
}

func expectStatic(t *testing.T, binary string) {
	file := rig.Must(elf.Open(binary))(t)
	defer func() { _ = file.Close() }()
	rig.Equal(t, "needs a loader", slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }), false)
}

func expectNotices(t *testing.T, binary, notices string) {
	rig.Contains(t, notices, "======== Go: LICENSE", ": s2/LICENSE")
	for _, dependency := range rig.Must(buildinfo.ReadFile(binary))(t).Deps {
		rig.Contains(t, notices, "======== "+dependency.Path+" "+dependency.Version+": ")
	}
}

// expectService runs the unit's command with its variables, and with each that its file offers.
func expectService(root place) {
	t, unit := root.t, root.read("lib/systemd/system/delayer.service")
	setting := func(name string) string {
		return regexp.MustCompile(`(?m)^` + name + `=(.*)$`).FindStringSubmatch(unit)[1]
	}
	settings := setting("EnvironmentFile")
	rig.Equal(t, "the conffiles", root.read("DEBIAN/conffiles"), settings+"\n")
	rig.Equal(t, "who can read the passwords", rig.Must(os.Stat(root.path(settings)))(t).Mode(), 0o600)

	command := strings.Fields(setting("ExecStart"))
	help := root.run(root.path(command[0]), append(command[1:], "--help")...)
	http := rig.FreeAddress(t)
	env := []string{setting("Environment")}
	for _, offer := range regexp.MustCompile(`(?m)^#(\w+)=(.*)$`).FindAllStringSubmatch(root.read(settings), -1) {
		rig.Contains(t, help, "[$"+offer[1]+"]")
		env = append(env, offer[1]+"="+offer[2])
	}
	rig.Must(0, os.WriteFile(root.path("rules.yaml"), []byte("processors: [{name: all, filter: 'true'}]"), 0o600))(t)
	env = append(env, "NATS_URL=", "DELAYER_LISTEN=127.0.0.1:0", "DELAYER_HTTP="+http, "DELAYER_CONFIG="+root.path("rules.yaml"))
	service := rig.Spawn(t, isolated(t, env, root.path(command[0]), command[1:]...))
	service.AwaitLog("dispatching")
	service.Signal(syscall.SIGHUP)
	(&rig.Rig{T: t}).Eventually("it is ready", func() bool { return statusOf(t, "GET", http, "/readyz", "") == 200 })
	service.Signal(syscall.SIGTERM)
	rig.Equal(t, "the exit status", service.Exit(), 0)

	// It looks for the command on this machine, where the package is not installed.
	moved := strings.Replace(unit, "ExecStart=", "ExecStart="+root.dir, 1)
	rig.Must(0, os.WriteFile(root.path("delayer.service"), []byte(moved), 0o644))(t)
	if findings := root.run("systemd-analyze", "verify", root.path("delayer.service")); strings.Contains(findings, "delayer.service") {
		t.Fatal(findings)
	}
}

func TestGoInstallFromAGitURLRunsOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	source, home := tagged(t), place{t: t, dir: t.TempDir()}
	// The dependencies come from this machine's module cache, and delayer from git, into a cache of the test's.
	downloads := filepath.Join(source.run("go", "env", "GOMODCACHE"), "cache", "download")
	source.run("go", "mod", "download")
	home.with(
		"GOBIN="+home.dir, "GOMODCACHE="+home.path("modules"), "GOPROXY=file://"+downloads, "GONOPROXY="+module, "GOSUMDB=off",
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+source.dir+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
	).with(likeDist...).run("go", "install", "-modcacherw", module+"/cmd/delayer@v"+release)
	expectDemo(t, home.path("delayer"), release)
}

func TestACheckoutsVersionNamesItsCommitAndItsChanges(t *testing.T) {
	t.Parallel()
	source := tagged(t).with(likeDist...)
	source.run("git", "commit", "--quiet", "--allow-empty", "--message", "Go on")
	commit := source.with("TZ=UTC").run("git", "log", "-1", "--abbrev=12", "--date=format-local:%Y%m%d%H%M%S", "--format=%cd-%h")
	source.run("make", "build")
	expectVersion(t, source.path("bin/delayer"), release+".0."+commit)

	rig.Must(0, os.WriteFile(source.path("README.md"), nil, 0o644))(t)
	source.run("make", "build")
	expectVersion(t, source.path("bin/delayer"), release+".0."+commit+"+dirty")
}
