// Package conf reads the configuration file, as YAML or JSON, into values that know their lines. It
// knows the file's outline and its limits, and nothing of what a processor or a setting means.
package conf

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/nats-delayer/delayer/internal/config/regexpcost"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Limits of a file.
const (
	MaxBytes      = 256 << 10
	MaxProcessors = 256
	// maxPatternParts is for the regular expressions of all processors.
	maxPatternParts = 50_000
)

// SettingKeys are the flags of serve that the file may give, with _ for -.
var SettingKeys = []string{
	"name", "prefix", "subjects", "allow_targets", "sources", "partitions", "replicas", "instance_count", "mapping", "history", "retry_for", "trim_after", "index_limit",
}

// IsSeed reports whether a setting counts only at a deployment's first start, so that no restart applies it.
func IsSeed(key string) bool { return key == "instance_count" || key == "mapping" }

var validName = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN _.-]{0,63}$`)

// File is a configuration file whose outline is right.
type File struct {
	Name, Text string
	// Settings has those that are given.
	Settings map[string]Value
	Entries  []Entry
}

// Entry is one processor.
type Entry struct {
	Name string
	Value
}

// Read returns the text of a file, or of standard input for "-", as UTF-8 with plain line ends.
func Read(path string) (string, error) {
	from := os.Stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer func() { _ = file.Close() }()
		from = file
	}
	data, err := io.ReadAll(io.LimitReader(from, MaxBytes+1))
	if err != nil {
		return "", err
	}
	if len(data) > MaxBytes {
		return "", tooLarge(path)
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil || !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return "", fmt.Errorf("%s is not text in UTF-8; save it as that", path)
	}
	return tidy(string(data)), nil
}

func tooLarge(name string) error {
	return fmt.Errorf("%s has over %d KiB; make it smaller", name, MaxBytes>>10)
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func tidy(text string) string {
	return lineEnds.Replace(strings.TrimPrefix(text, "\uFEFF"))
}

// Parse checks the outline. A file may have no processors.
func Parse(name, text string) (*File, error) {
	f := &File{Name: problem.Clip(cmp.Or(name, "the file"), 200), Settings: map[string]Value{}}
	if len(text) > MaxBytes {
		return nil, tooLarge(f.Name)
	}
	f.Text = tidy(text)
	root, err := parseYAML(f.Text)
	if err != nil {
		return nil, f.Locate("", err)
	}
	if root.shape == list {
		return nil, f.Locate("", root.Errorf("the list needs the line processors: above it"))
	}
	fields, err := root.Fields(append([]string{"processors"}, SettingKeys...)...)
	if err != nil {
		return nil, f.Locate("", err)
	}
	for _, key := range SettingKeys {
		if fields[key].Given() {
			f.Settings[key] = fields[key]
		}
	}
	return f, f.Locate("", f.readEntries(fields["processors"]))
}

func (f *File) readEntries(processors Value) error {
	items, err := processors.Items()
	if len(items) > MaxProcessors {
		return processors.Errorf("there are %d; use at most %d", len(items), MaxProcessors)
	}
	parts := 0
	for _, item := range items {
		if item.Key = ""; item.shape != mapping {
			return item.Errorf("a processor needs a name and a kind, as in - {name: paid, filter: body.paid}")
		}
		entry := Entry{Value: item}
		for _, field := range item.items {
			if Normal(field.Key) == "name" {
				if entry.Name = strings.TrimSpace(field.text); !validName.MatchString(entry.Name) {
					return field.Errorf("use up to 64 letters, digits, spaces, -, _ and .")
				}
			}
		}
		if entry.Name != "" && slices.ContainsFunc(f.Entries, func(e Entry) bool { return e.Name == entry.Name }) {
			return item.Errorf("two processors are named %q; give each its own name", entry.Name)
		}
		if err := item.countPatterns(&parts); err != nil {
			return err
		}
		f.Entries = append(f.Entries, entry)
	}
	return err
}

// countPatterns takes each value for an expression. A build cannot do the counting: it passes over the
// processors that run already, so a file that it took could be refused at the next start.
func (v Value) countPatterns(parts *int) error {
	if *parts += regexpcost.Parts(header.Trim(v.text)); *parts > maxPatternParts {
		return v.Errorf("with their repeats written out, the file's patterns have over %d parts by here; %s", maxPatternParts, regexpcost.Advice)
	}
	for _, item := range v.items {
		if err := item.countPatterns(parts); err != nil {
			return err
		}
	}
	return nil
}

// Locate puts the file, the line and the processor, if any, before an error.
func (f *File) Locate(processor string, err error) error {
	if err == nil {
		return nil
	}
	place := f.Name
	if mistake := (*Error)(nil); errors.As(err, &mistake) {
		place += fmt.Sprintf(":%d", max(mistake.Line, 1))
	}
	if processor != "" {
		place += fmt.Sprintf(": processor %q", processor)
	}
	return fmt.Errorf("%s: %w", place, err)
}

// Digest is the same for files with the same processors, however they are written.
func (f *File) Digest() string {
	hash := sha256.New()
	for _, entry := range f.Entries {
		_, _ = io.WriteString(hash, entry.Canonical())
	}
	return hex.EncodeToString(hash.Sum(nil)[:12])
}

// RequireProcessors refuses a file that has none.
func (f *File) RequireProcessors() error {
	if len(f.Entries) == 0 {
		return fmt.Errorf("%s has no processors, as if it were cut short; to remove them all, run \"delayer processors clear\"", f.Name)
	}
	return nil
}
