// Command pack builds what delayer ships: an archive for each platform, a .deb for each of Linux,
// and their checksums. "make dist" and the Dockerfile run it, at the root of the source.
package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
)

const everyPlatform = "linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64"

type packer struct {
	out, stamp string
	unpacked   bool
}

func main() {
	var p packer
	flag.StringVar(&p.out, "out", "dist", "`directory` to write to")
	flag.StringVar(&p.stamp, "version", "", "version of a source with no .git")
	flag.BoolVar(&p.unpacked, "unpacked", false, "write one platform's files as they are, in place of packages")
	platforms := flag.String("platforms", "", "`list` to build for (default \""+everyPlatform+"\")")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := p.run(ctx, strings.Fields(strings.ReplaceAll(strings.ToLower(*platforms), ",", " ")))
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(1)
	}
}

func (p packer) run(ctx context.Context, platforms []string) error {
	if len(platforms) == 0 {
		platforms = strings.Fields(everyPlatform)
	}
	if p.unpacked && len(platforms) > 1 {
		return errors.New("-unpacked takes one platform; name it with -platforms")
	}
	if err := os.MkdirAll(p.out, 0o755); err != nil {
		return err
	}
	var sums []byte
	for _, platform := range platforms {
		b, err := compile(ctx, platform, p.stamp)
		if err != nil {
			return err
		}
		if p.unpacked {
			return writeTree(p.out, b.files(), b.time)
		}
		names, err := p.pack(ctx, b)
		if err != nil {
			return err
		}
		for _, name := range names {
			data, err := os.ReadFile(filepath.Join(p.out, name))
			if err != nil {
				return err
			}
			sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(data), name)
			fmt.Println(filepath.Join(p.out, name))
		}
	}
	return os.WriteFile(filepath.Join(p.out, "SHA256SUMS"), sums, 0o644)
}

// pack returns the names of what it has written.
func (p packer) pack(ctx context.Context, b *build) ([]string, error) {
	folder := strings.Join([]string{"delayer", b.version, b.os, b.arch}, "_")
	name, archive := folder+".tar.gz", tarOf
	if b.os == "windows" {
		name, archive = folder+".zip", zipOf
	}
	data, err := archive(folder, b.files(), b.time)
	if err == nil {
		err = os.WriteFile(filepath.Join(p.out, name), data, 0o644)
	}
	if err != nil || b.os != "linux" {
		return []string{name}, err
	}
	deb, err := writeDeb(ctx, p.out, b)
	return []string{name, deb}, err
}
