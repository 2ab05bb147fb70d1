// Package conf reads the config file, in YAML or JSON, into values that know their line numbers.
//
// It checks the file's outline and its limits. What a processor or a setting means is left to the
// callers, which use the methods of [Value] to read each part and to report mistakes in it.
package conf

import (
	"bytes"
	"cmp"
	"encoding/json"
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

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// SettingKeys are the flags of "delayer serve" that the file may also give, spelled with _ for -.
var SettingKeys = []string{
	"name", "prefix", "subjects", "allow_targets", "sources", "partitions", "replicas",
	"instance_count", "mapping", "history", "retry_for", "trim_after", "index_limit",
	"core_rate", "core_byte_rate", "max_bytes",
}

// IsSeed reports whether a setting is used only at a deployment's first start. Changing such a
// setting has no effect, even after a restart.
func IsSeed(key string) bool {
	return key == "instance_count" || key == "mapping"
}

// File is a config file whose outline has been checked.
type File struct {
	// Name is what errors call the file.
	Name string
	// Text is the file's contents, with \n line endings and no byte order mark.
	Text string
	// Settings has the values that the file gives for SettingKeys.
	Settings map[string]Value
	// Processors has the file's processors, in order.
	Processors []Processor
}

// Processor is one item of a file's list of processors.
type Processor struct {
	// Name is empty if the processor has no name.
	Name string
	Value
}

// Read returns the text of a file, or of standard input if path is "-". The text is UTF-8 with \n
// line endings. A file in UTF-16 is converted if it begins with a byte order mark.
func Read(path string) (string, error) {
	input := os.Stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer func() { _ = file.Close() }()
		input = file
	}
	data, err := io.ReadAll(io.LimitReader(input, MaxBytes+1))
	if err != nil {
		return "", err
	}
	if len(data) > MaxBytes {
		return "", errTooLarge(path)
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return "", fmt.Errorf("%s is not text in UTF-8; save it as UTF-8", path)
	}
	return normalizeText(string(data)), nil
}

const byteOrderMark = "\uFEFF"

var lineEndings = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func normalizeText(text string) string {
	return lineEndings.Replace(strings.TrimPrefix(text, byteOrderMark))
}

// Parse parses a file and checks its outline. The file need not have any processors. The name is
// used in errors.
//
// If the mistake is in the list of processors, Parse returns the error together with a File that
// has the settings and the processors before the mistake.
func Parse(name, text string) (*File, error) { return parse(name, text, refuseTags) }

// ParseStored is like Parse, for the text of a stored version. That text passed the checks of the
// release that stored it, and must keep its meaning. So it is not checked for a leading ! again.
func ParseStored(name, text string) (*File, error) { return parse(name, text, ignoreTags) }

func parse(name, text string, tags tagRule) (*File, error) {
	f := &File{Name: problem.Clip(cmp.Or(name, "the file"), 200), Settings: map[string]Value{}}
	if len(text) > MaxBytes {
		return nil, errTooLarge(f.Name)
	}
	f.Text = normalizeText(text)

	fields, err := parseTopLevel(f.Text, tags)
	if err != nil {
		return nil, f.Locate("", err)
	}
	for _, key := range SettingKeys {
		if fields[key].Given() {
			f.Settings[key] = fields[key]
		}
	}
	err = f.readProcessors(fields["processors"])
	return f, f.Locate("", err)
}

// parseTopLevel returns the values of the file's top-level keys.
func parseTopLevel(text string, tags tagRule) (map[string]Value, error) {
	var root Value
	var err error
	if json.Valid([]byte(text)) {
		root, err = parseJSON(text)
	} else {
		root, err = parseYAML(text, tags)
	}
	if err != nil {
		return nil, err
	}
	if root.shape == list {
		return nil, root.Errorf("the list needs the line processors: above it")
	}
	return root.Fields(append([]string{"processors"}, SettingKeys...)...)
}

// readProcessors fills in f.Processors.
func (f *File) readProcessors(processors Value) error {
	items, err := processors.Items()
	if err != nil {
		return err
	}
	if len(items) > MaxProcessors {
		return processors.Errorf("there are %d; use at most %d", len(items), MaxProcessors)
	}

	var patterns patternCounter
	for _, item := range items {
		item.Key = "" // Errors name the processor, so they need not begin with "processors:".
		name, err := processorName(item)
		if err != nil {
			return err
		}
		hasSameName := func(earlier Processor) bool { return earlier.Name == name }
		if name != "" && slices.ContainsFunc(f.Processors, hasSameName) {
			return item.Errorf("two processors are named %q; give each its own name", name)
		}
		if err := patterns.add(item); err != nil {
			return err
		}
		f.Processors = append(f.Processors, Processor{Name: name, Value: item})
	}
	return nil
}

var validName = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN _.-]{0,63}$`)

// processorName returns the name of a processor, or "" if it has no name.
func processorName(processor Value) (string, error) {
	if processor.shape != mapping {
		return "", processor.Errorf("a processor needs a name and a kind, as in - {name: paid, filter: body.paid}")
	}
	name := ""
	for _, field := range processor.items {
		if Normal(field.Key) != "name" {
			continue
		}
		name = strings.TrimSpace(field.text)
		if !validName.MatchString(name) {
			return "", field.Errorf("use up to 64 letters, digits, spaces, -, _ and .")
		}
	}
	return name, nil
}

// Locate puts the place of a mistake in front of its error, as in `rules.yaml:3: processor "paid": `.
// The line is left out unless err is an [Error], and the processor is left out if its name is empty.
// Locate returns nil if err is nil.
func (f *File) Locate(processor string, err error) error {
	if err == nil {
		return nil
	}
	place := f.Name
	if mistake, ok := errors.AsType[*Error](err); ok {
		place += fmt.Sprintf(":%d", max(mistake.Line, 1))
	}
	if processor != "" {
		place += fmt.Sprintf(": processor %q", processor)
	}
	return fmt.Errorf("%s: %w", place, err)
}

// RequireProcessors returns an error if the file has no processors.
func (f *File) RequireProcessors() error {
	if len(f.Processors) == 0 {
		return fmt.Errorf(
			`%s has no processors, as if it were cut short; to remove them all, run "delayer processors clear"`, f.Name)
	}
	return nil
}
