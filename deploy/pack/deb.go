package main

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/md5"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const docs = "usr/share/doc/delayer/"

// templates are the files of deploy/debian, and where each goes.
var templates = []struct {
	source, name string
	mode         fs.FileMode
}{
	{"control", "DEBIAN/control", 0o644},
	{"conffiles", "DEBIAN/conffiles", 0o644},
	{"postinst", "DEBIAN/postinst", 0o755},
	{"prerm", "DEBIAN/prerm", 0o755},
	{"postrm", "DEBIAN/postrm", 0o755},
	{"delayer.service", "lib/systemd/system/delayer.service", 0o644},
	{"delayer.env", "etc/delayer/delayer.env", 0o600},
	{"copyright", docs + "copyright", 0o644},
	{"changelog", docs + "changelog.gz", 0o644},
	{"lintian-overrides", "usr/share/lintian/overrides/delayer", 0o644},
}

// writeDeb returns the package's name.
func writeDeb(ctx context.Context, out string, b *build) (string, error) {
	if _, err := exec.LookPath("dpkg-deb"); err != nil {
		return "", fmt.Errorf("a .deb needs dpkg (%w); install it, or leave linux out of the platforms", err)
	}
	files, err := debFiles(b)
	if err != nil {
		return "", err
	}
	root, err := os.MkdirTemp("", "delayer-deb-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(root) }()
	if err := writeTree(root, files, b.time); err != nil {
		return "", err
	}
	name := fmt.Sprintf("delayer_%s_%s.deb", debVersion(b.version), b.arch)
	env := []string{"SOURCE_DATE_EPOCH=" + strconv.FormatInt(b.time.Unix(), 10)}
	_, err = output(ctx, env, "dpkg-deb", "--root-owner-group", "-Zgzip", "-z6", "--build", root, filepath.Join(out, name))
	return name, err
}

func debFiles(b *build) ([]file, error) {
	files := []file{{"usr/bin/delayer", 0o755, b.binary}, {docs + noticesName, 0o644, b.notices}}
	values := strings.NewReplacer(
		"@VERSION@", debVersion(b.version), "@ARCH@", b.arch, "@DATE@", b.time.Format(time.RFC1123Z),
		"@SIZE@", strconv.Itoa((len(b.binary)+len(b.notices))>>10),
		// Debian's format demands an address, and the project has none.
		"@MAINTAINER@", cmp.Or(os.Getenv("DEBFULLNAME"), "The delayer authors")+" <"+cmp.Or(os.Getenv("DEBEMAIL"), "nobody@delayer.invalid")+">",
	)
	for _, t := range templates {
		text, err := os.ReadFile(filepath.Join("deploy", "debian", t.source))
		if err != nil {
			return nil, err
		}
		data := []byte(values.Replace(string(text)))
		if strings.HasSuffix(t.name, ".gz") {
			data = gzipped(data)
		}
		files = append(files, file{t.name, t.mode, data})
	}
	var sums []byte
	for _, f := range files {
		if !strings.HasPrefix(f.name, "DEBIAN/") && !strings.HasPrefix(f.name, "etc/") {
			sums = fmt.Appendf(sums, "%x  %s\n", md5.Sum(f.data), f.name)
		}
	}
	return append(files, file{"DEBIAN/md5sums", 0o644, sums}), nil
}

// debVersion makes a pre-release sort before its release, as in SemVer. To dpkg, a hyphen would start a revision.
func debVersion(version string) string {
	version, metadata, _ := strings.Cut(version, "+")
	version = strings.TrimSuffix(strings.Replace(version, "-", "~", 1)+"+"+metadata, "+")
	return strings.ReplaceAll(version, "-", ".")
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestCompression) // the level is valid, and a buffer takes every write
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}
