package main

import (
	"bytes"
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

const program = "./cmd/delayer"

// build is the binary for one platform, and what goes with it.
type build struct {
	os, arch, version string
	// time is the commit's, so that one commit always gives the same bytes.
	time                     time.Time
	binary, licence, notices []byte
}

func compile(ctx context.Context, platform, stamp string) (*build, error) {
	if !slices.Contains(strings.Fields(everyPlatform), platform) {
		return nil, fmt.Errorf("%q is not a platform; use some of %s", platform, everyPlatform)
	}
	b := &build{time: time.Now()}
	b.os, b.arch, _ = strings.Cut(platform, "/")
	dir, err := os.MkdirTemp("", "delayer-pack-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	// The stamp goes in as SemVer, which needs no quoting.
	stamp = version.Of(&buildinfo.BuildInfo{}, stamp)
	path, ldflags := filepath.Join(dir, "delayer"), "-s -w -X "+version.StampSymbol+"="+stamp
	if _, err := b.goTool(ctx, "build", "-trimpath", "-buildvcs=auto", "-ldflags", ldflags, "-o", path, program); err != nil {
		return nil, err
	}
	info, err := buildinfo.ReadFile(path)
	if err != nil {
		return nil, err
	}
	b.version = version.Of(info, stamp)
	for _, setting := range info.Settings {
		if committed, err := time.Parse(time.RFC3339, setting.Value); setting.Key == "vcs.time" && err == nil {
			b.time = committed
		}
	}
	if b.binary, err = os.ReadFile(path); err != nil {
		return nil, err
	}
	if b.licence, err = os.ReadFile("LICENSE"); err != nil {
		return nil, err
	}
	b.notices, err = b.collectNotices(ctx)
	return b, err
}

// files are those of an archive.
func (b *build) files() []file {
	name := "delayer"
	if b.os == "windows" {
		name += ".exe"
	}
	return []file{{name, 0o755, b.binary}, {"LICENSE", 0o644, b.licence}, {noticesName, 0o644, b.notices}}
}

func (b *build) goTool(ctx context.Context, args ...string) (string, error) {
	return output(ctx, []string{"CGO_ENABLED=0", "GOOS=" + b.os, "GOARCH=" + b.arch}, "go", args...)
}

func output(ctx context.Context, env []string, name string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", name, args[0], err)
	}
	return string(bytes.TrimSpace(out)), nil
}
