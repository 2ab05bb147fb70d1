package main

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// rpmArch translates Go's names of architectures. Debian uses the same names as Go.
var rpmArch = map[string]string{"amd64": "x86_64", "arm64": "aarch64"}

// writePackages has nfpm write a .deb and an .rpm, as deploy/nfpm.yaml describes them. It returns
// their file names.
func writePackages(ctx context.Context, nfpm, outDir string, b *build) ([]string, error) {
	stage, err := os.MkdirTemp("", "delayer-stage-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(stage) }()

	version := packageVersion(b.version)
	changelog, err := debianChangelog(version, b.commitTime)
	if err != nil {
		return nil, err
	}
	files := append(b.files(), file{name: "changelog.gz", mode: 0o644, data: changelog})
	if err := writeFiles(stage, files, b.commitTime); err != nil {
		return nil, err
	}

	env := []string{
		"STAGE=" + stage,
		"PACKAGE_VERSION=" + version,
		"PACKAGE_ARCH=" + b.arch,
		"PACKAGE_MAINTAINER=" + maintainer(),
		"SOURCE_DATE_EPOCH=" + strconv.FormatInt(b.commitTime.Unix(), 10),
	}
	names := []string{
		fmt.Sprintf("delayer_%s_%s.deb", version, b.arch),
		fmt.Sprintf("delayer-%s-1.%s.rpm", version, rpmArch[b.arch]),
	}
	for _, name := range names {
		// nfpm chooses the format by the target's extension.
		target := filepath.Join(outDir, name)
		if _, err := output(ctx, env, nfpm, "package", "--config", "deploy/nfpm.yaml", "--target", target); err != nil {
			return nil, err
		}
	}
	return names, nil
}

// packageVersion converts a SemVer version for dpkg and rpm, such as 1.2.3-rc.1 to 1.2.3~rc.1. The
// tilde makes a pre-release sort before its release. Other hyphens become dots, because both
// programs read a hyphen as the start of the package's revision.
func packageVersion(semVer string) string {
	version, metadata, hasMetadata := strings.Cut(semVer, "+")
	version = strings.Replace(version, "-", "~", 1)
	if hasMetadata {
		version += "+" + metadata
	}
	return strings.ReplaceAll(version, "-", ".")
}

// maintainer returns the packages' maintainer, from Debian's usual variables. Debian's format
// requires an address and the project has none, so the default is in a reserved domain.
func maintainer() string {
	name := cmp.Or(os.Getenv("DEBFULLNAME"), "The delayer authors")
	address := cmp.Or(os.Getenv("DEBEMAIL"), "nobody@delayer.invalid")
	return name + " <" + address + ">"
}

// debianChangelog fills in and compresses the changelog that Debian's policy requires.
func debianChangelog(version string, date time.Time) ([]byte, error) {
	template, err := os.ReadFile("deploy/debian/changelog")
	if err != nil {
		return nil, err
	}
	values := strings.NewReplacer(
		"@VERSION@", version,
		"@MAINTAINER@", maintainer(),
		"@DATE@", date.Format(time.RFC1123Z),
	)
	var compressed bytes.Buffer
	writer, err := gzip.NewWriterLevel(&compressed, gzip.BestCompression)
	if err != nil {
		return nil, err
	}
	_, err = values.WriteString(writer, string(template))
	err = errors.Join(err, writer.Close())
	return compressed.Bytes(), err
}
