package ship

import (
	"debug/buildinfo"
	"debug/elf"
	"net/http"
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
	module = "github.com/nats-delayer/delayer"
	// taggedVersion is the version that the tests give their copy of the source.
	taggedVersion = "1.2.3-rc.1"
	settingsFile  = "/etc/delayer/delayer.env"
)

// distSettings are the build settings of "make dist". A build that uses them shares its cache.
var distSettings = []string{"CGO_ENABLED=0", "GOFLAGS=-trimpath -ldflags=-s"}

// taggedSource returns a new repository of the source, whose only commit is tagged as a version.
func taggedSource(t *testing.T) workDir {
	source := copySource(t)
	source.run("git", "init", "--quiet")
	source.run("git", "add", "--all")
	source.run("git", "commit", "--quiet", "--message", "Release")
	source.run("git", "tag", "v"+taggedVersion)
	return source
}

func TestTheArchiveAndThePackagesRunOutsideTheCheckout(t *testing.T) {
	needLinux(t)
	source := taggedSource(t)
	// The checkout's tools are used, so that nfpm is not installed again for each copy.
	tools := rig.Must(filepath.Abs(checkout + "/bin"))(t)
	source.run("make", "dist", "PLATFORMS=linux/"+runtime.GOARCH, "TOOLS="+tools)
	rig.Equal(t, "what the build has changed", source.run("git", "status", "--porcelain"), "")

	folder := "delayer_" + taggedVersion + "_linux_" + runtime.GOARCH
	archive := folder + ".tar.gz"
	deb := "delayer_1.2.3~rc.1_" + runtime.GOARCH + ".deb"
	rpm := "delayer-1.2.3~rc.1-1." + map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH] + ".rpm"
	dist := workDir{t: t, dir: source.path("dist")}
	checked := dist.with("LC_ALL=C").run("sha256sum", "--check", "SHA256SUMS")
	rig.Equal(t, "the checksums", checked, archive+": OK\n"+deb+": OK\n"+rpm+": OK")

	t.Run("archive", func(t *testing.T) { checkArchive(t, dist.path(archive), folder) })
	t.Run("deb", func(t *testing.T) { checkDeb(t, dist.path(deb)) })
	t.Run("rpm", func(t *testing.T) { checkRPM(t, dist.path(rpm)) })
}

func checkArchive(t *testing.T, archive, folder string) {
	t.Parallel()
	home := emptyDir(t)
	home.run("tar", "-xzf", archive)
	home.dir = home.path(folder)
	expectDemo(t, home.path("delayer"))
	expectStatic(t, home.path("delayer"))
	rig.Contains(t, home.read("LICENSE"), "Apache License")
	expectNotices(t, home.path("delayer"), home.read("THIRD-PARTY-LICENSES.txt"))
}

func checkDeb(t *testing.T, deb string) {
	t.Parallel()
	root := emptyDir(t)
	root.run("dpkg-deb", "--raw-extract", deb, ".")
	expectDemo(t, root.path("usr/bin/delayer"))
	expectNotices(t, root.path("usr/bin/delayer"), root.read("usr/share/doc/delayer/THIRD-PARTY-LICENSES.txt"))
	root.run("md5sum", "--check", "DEBIAN/md5sums")
	root.run("dpkg", "--compare-versions", root.run("dpkg-deb", "--field", deb, "Version"), "lt", "1.2.3")
	rig.Equal(t, "the conffiles", root.read("DEBIAN/conffiles"), settingsFile+"\n")
	for _, script := range []string{"postinst", "prerm", "postrm"} {
		root.run("sh", "-n", "DEBIAN/"+script)
	}
	expectService(root, "lib/systemd/system/delayer.service")
}

func checkRPM(t *testing.T, rpm string) {
	t.Parallel()
	root := emptyDir(t)
	// rpm gets an empty database, so that the test leaves the machine's own alone.
	database := "--dbpath=" + t.TempDir()
	rig.Contains(t, root.with("LC_ALL=C").run("rpm", database, "--checksig", rpm), "digests OK")
	rig.Tool(t, "rpm2archive")
	root.run("sh", "-c", `rpm2archive - <"$0" | tar -xzp`, rpm)
	expectDemo(t, root.path("usr/bin/delayer"))
	rig.Contains(t, root.read("usr/share/licenses/delayer/LICENSE"), "Apache License")
	expectNotices(t, root.path("usr/bin/delayer"), root.read("usr/share/licenses/delayer/THIRD-PARTY-LICENSES.txt"))

	query := func(format string) string {
		return root.run("rpm", database, "--query", "--package", "--queryformat", format, rpm)
	}
	order := root.run("rpm", "--eval", `%{lua: print(rpm.vercmp("`+query("%{VERSION}")+`", "1.2.3"))}`)
	rig.Equal(t, "how the pre-release sorts against its release", order, "-1")
	// The flags c and n mark a config file that an upgrade does not replace.
	rig.Contains(t, query(`[%{FILENAMES} %{FILEFLAGS:fflags}\n]`), settingsFile+" cn\n")
	for tag, command := range map[string]string{"POSTIN": "daemon-reload", "PREUN": "disable --now", "POSTUN": "try-restart"} {
		script := query("%{" + tag + "}")
		rig.Contains(t, script, "systemctl "+command)
		root.run("sh", "-n", "-c", script)
	}
	expectService(root, "usr/lib/systemd/system/delayer.service")
}

func expectStatic(t *testing.T, binary string) {
	file := rig.Must(elf.Open(binary))(t)
	defer func() { _ = file.Close() }()
	needsLoader := slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
	rig.Equal(t, "whether the binary needs a dynamic loader", needsLoader, false)
}

// expectNotices requires a licence for every module that is linked into the binary.
func expectNotices(t *testing.T, binary, notices string) {
	rig.Contains(t, notices, "======== Go: LICENSE", ": s2/LICENSE")
	for _, dependency := range rig.Must(buildinfo.ReadFile(binary))(t).Deps {
		rig.Contains(t, notices, "======== "+dependency.Path+" "+dependency.Version+": ")
	}
}

// expectService runs the command of an unpacked package's systemd unit. It sets the unit's
// variables, and also every variable that the settings file has commented out.
func expectService(root workDir, unitPath string) {
	t := root.t
	unit := root.read(unitPath)
	setting := func(name string) string {
		return regexp.MustCompile(`(?m)^` + name + `=(.*)$`).FindStringSubmatch(unit)[1]
	}
	rig.Equal(t, "the unit's settings file", setting("EnvironmentFile"), settingsFile)
	rig.Equal(t, "who can read the passwords", rig.Must(os.Stat(root.path(settingsFile)))(t).Mode(), 0o600)

	command := strings.Fields(setting("ExecStart"))
	binary, args := root.path(command[0]), command[1:]
	help := root.run(binary, append(args, "--help")...)
	env := []string{setting("Environment")}
	for _, line := range regexp.MustCompile(`(?m)^#(\w+)=(.*)$`).FindAllStringSubmatch(root.read(settingsFile), -1) {
		name, value := line[1], line[2]
		rig.Contains(t, help, "[$"+name+"]")
		env = append(env, name+"="+value)
	}
	root.write("rules.yaml", "processors: [{name: all, filter: 'true'}]", 0o600)
	address := rig.FreeAddress(t)
	env = append(env,
		"NATS_URL=",
		"DELAYER_LISTEN=127.0.0.1:0",
		"DELAYER_HTTP="+address,
		"DELAYER_CONFIG="+root.path("rules.yaml"),
	)
	service := rig.Spawn(t, isolated(t, env, binary, args...))
	service.AwaitLog("dispatching")
	service.Signal(syscall.SIGHUP)
	(&rig.Rig{T: t}).Eventually("the service is ready", func() bool {
		return statusOf(t, "GET", address, "/readyz", "") == http.StatusOK
	})
	service.Signal(syscall.SIGTERM)
	rig.Equal(t, "the exit status", service.Exit(), 0)

	// systemd-analyze looks for the command on this machine, where the package is not installed.
	root.write("delayer.service", strings.Replace(unit, "ExecStart=", "ExecStart="+root.dir, 1), 0o644)
	findings := root.run("systemd-analyze", "verify", root.path("delayer.service"))
	if strings.Contains(findings, "delayer.service") {
		t.Fatal(findings)
	}
}

func TestGoInstallFromAGitURLRunsOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	source := taggedSource(t)
	home := emptyDir(t)
	// The test has a module cache of its own. delayer comes into it from git, and the dependencies
	// come from this machine's module cache.
	downloads := filepath.Join(source.run("go", "env", "GOMODCACHE"), "cache", "download")
	source.run("go", "mod", "download")
	home.with(
		"GOBIN="+home.dir,
		"GOMODCACHE="+home.path("modules"),
		"GOPROXY=file://"+downloads,
		"GONOPROXY="+module,
		"GOSUMDB=off",
		"GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://"+source.dir+".insteadOf",
		"GIT_CONFIG_VALUE_0=https://"+module,
	).with(distSettings...).run("go", "install", "-modcacherw", module+"/cmd/delayer@v"+taggedVersion)
	expectDemo(t, home.path("delayer"))
}

func TestACheckoutsVersionNamesItsCommitAndItsChanges(t *testing.T) {
	t.Parallel()
	source := taggedSource(t).with(distSettings...)
	source.run("git", "commit", "--quiet", "--allow-empty", "--message", "Go on")
	commit := source.with("TZ=UTC").run("git", "log", "-1",
		"--abbrev=12", "--date=format-local:%Y%m%d%H%M%S", "--format=%cd-%h")
	source.run("make", "build")
	expectVersion(t, source.path("bin/delayer"), taggedVersion+".0."+commit)

	source.write("README.md", "", 0o644)
	source.run("make", "build")
	expectVersion(t, source.path("bin/delayer"), taggedVersion+".0."+commit+"+dirty")
}
