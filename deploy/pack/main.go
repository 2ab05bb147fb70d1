// Command pack builds what delayer ships: an archive for each platform, a .deb and an .rpm for each
// Linux platform, and their checksums. "make dist" and the Dockerfile run it at the root of the
// source.
//
// It runs nfpm as a separate program to write the packages, so it adds nothing to go.mod.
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

const allPlatforms = "linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64"

// options are the command's flags.
type options struct {
	outDir    string
	version   string
	nfpm      string
	platforms []string
	unpacked  bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, parseFlags())
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(1)
	}
}

func parseFlags() options {
	var o options
	flag.StringVar(&o.outDir, "out", "dist", "`directory` to write to")
	flag.StringVar(&o.version, "version", "", "version of a source that has no .git directory")
	flag.StringVar(&o.nfpm, "nfpm", "nfpm", "`path` of the nfpm program")
	flag.BoolVar(&o.unpacked, "unpacked", false, "write one platform's files as they are, instead of packages")
	platforms := flag.String("platforms", "", "`list` to build for (default \""+allPlatforms+"\")")
	flag.Parse()

	o.platforms = strings.Fields(strings.ReplaceAll(strings.ToLower(*platforms), ",", " "))
	if len(o.platforms) == 0 {
		o.platforms = strings.Fields(allPlatforms)
	}
	return o
}

func run(ctx context.Context, o options) error {
	if o.unpacked && len(o.platforms) > 1 {
		return errors.New("-unpacked takes one platform; name it with -platforms")
	}
	if err := os.MkdirAll(o.outDir, 0o755); err != nil {
		return err
	}
	var written []string
	for _, platform := range o.platforms {
		b, err := compile(ctx, platform, o.version)
		if err != nil {
			return err
		}
		if o.unpacked {
			return writeFiles(o.outDir, b.files(), b.commitTime)
		}
		archive, err := writeArchive(o.outDir, b)
		if err != nil {
			return err
		}
		written = append(written, archive)
		if b.os == "linux" {
			packages, err := writePackages(ctx, o.nfpm, o.outDir, b)
			if err != nil {
				return err
			}
			written = append(written, packages...)
		}
	}
	return writeChecksums(o.outDir, written)
}

// writeChecksums writes SHA256SUMS for the named files of a directory, and prints each file's path.
func writeChecksums(dir string, names []string) error {
	var sums []byte
	for _, name := range names {
		path := filepath.Join(dir, name)
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(data), name)
		fmt.Println(path)
	}
	return os.WriteFile(filepath.Join(dir, "SHA256SUMS"), sums, 0o644)
}
