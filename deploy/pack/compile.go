package main

import (
	"context"
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/ops/version"
)

const mainPackage = "./cmd/delayer"

// build is the binary for one platform, and the licences that are shipped with it.
type build struct {
	os      string
	arch    string
	version string
	// commitTime is the date of every file, so that one commit always gives the same bytes.
	commitTime time.Time

	binary  []byte
	licence []byte
	notices []byte
}

// compile builds delayer for a platform such as linux/amd64. The fallback version is used only if
// Go cannot get a version from git.
func compile(ctx context.Context, platform, fallbackVersion string) (*build, error) {
	if !slices.Contains(strings.Fields(allPlatforms), platform) {
		return nil, fmt.Errorf("%q is not a platform; use some of %s", platform, allPlatforms)
	}
	b := &build{}
	b.os, b.arch, _ = strings.Cut(platform, "/")
	dir, err := os.MkdirTemp("", "delayer-pack-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	// The fallback is converted to SemVer first, so that it needs no quoting in the linker's flags.
	stamp := version.Of(&buildinfo.BuildInfo{}, fallbackVersion)
	ldflags := "-s -w -X " + version.StampSymbol + "=" + stamp
	path := filepath.Join(dir, "delayer")
	_, err = b.runGo(ctx, "build", "-trimpath", "-buildvcs=auto", "-ldflags", ldflags, "-o", path, mainPackage)
	if err != nil {
		return nil, err
	}
	info, err := buildinfo.ReadFile(path)
	if err != nil {
		return nil, err
	}
	b.version = version.Of(info, stamp)
	b.commitTime = commitTime(info)

	b.binary, err = os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	b.licence, err = os.ReadFile("LICENSE")
	if err != nil {
		return nil, err
	}
	b.notices, err = b.collectNotices(ctx)
	return b, err
}

// commitTime returns the time of the commit that was built, or the current time if there is none.
func commitTime(info *buildinfo.BuildInfo) time.Time {
	for _, setting := range info.Settings {
		if setting.Key != "vcs.time" {
			continue
		}
		if committed, err := time.Parse(time.RFC3339, setting.Value); err == nil {
			return committed
		}
	}
	return time.Now()
}

// files returns the contents of the platform's archive.
func (b *build) files() []file {
	binaryName := "delayer"
	if b.os == "windows" {
		binaryName += ".exe"
	}
	return []file{
		{name: binaryName, mode: 0o755, data: b.binary},
		{name: "LICENSE", mode: 0o644, data: b.licence},
		{name: noticesName, mode: 0o644, data: b.notices},
	}
}

// runGo runs the go command for the build's platform, and returns its output.
func (b *build) runGo(ctx context.Context, args ...string) (string, error) {
	return output(ctx, []string{"CGO_ENABLED=0", "GOOS=" + b.os, "GOARCH=" + b.arch}, "go", args...)
}

// output runs a program with extra environment variables, and returns its standard output.
func output(ctx context.Context, env []string, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", program, args[0], err)
	}
	return strings.TrimSpace(string(out)), nil
}
