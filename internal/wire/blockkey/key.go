// Package blockkey builds and reads the keys of blocks. It does no I/O.
//
// A [Target] is what a block applies to, and [Target.Key] is the key that delayer writes for it.
// People also type keys, and do not escape them. So one target has many spellings, and one key can
// have several readings:
//
//	block.tag.user=2E7   the tag user.7
//	block.tag.user.7     the tag user.7
//	block.tag.size=25    the tag size%, and the tag size=25
//	block.id.a.b.c       the ID a on the subject b.c, and the ID a.b on the subject c
//
// A key blocks every reading that it has.
package blockkey

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	// Prefix begins the key of every block.
	Prefix    = "block."
	tagPrefix = Prefix + "tag."
	idPrefix  = Prefix + "id."
)

// ExactValue is the value of a key that Target.Key built. Such a key has only that one reading, so
// a login that may block and unblock on one subject cannot reach another subject through it.
const ExactValue = "exact"

// MaxValueBytes is how much of a block's value is read, and travels in an export.
const MaxValueBytes = 1024

// maxKeyBytes is more than the longest ID and the longest subject take when all of them is escaped,
// and is within the server's max_control_line.
const maxKeyBytes = 3800

// Target is what a block applies to: a tag on every subject, or else an ID on one subject.
type Target struct {
	Tag     string
	Subject string
	ID      string
}

// ForTag trims and checks a tag. It refuses a tag that no message can have.
func ForTag(tag string) (Target, error) {
	tag, err := cleanName("tag", tag, header.MaxNameBytes)
	if err != nil {
		return Target{}, err
	}
	if strings.Contains(tag, ",") {
		return Target{}, fmt.Errorf("tag %s: a comma separates tags; build one key for each tag", problem.Quote(tag))
	}
	return Target{Tag: tag}, nil
}

// ForID checks a subject, and trims and checks an ID. It refuses what no message can have.
func ForID(subject, id string) (Target, error) {
	id, err := CleanID(subject, id)
	if err != nil {
		return Target{}, err
	}
	if strings.HasPrefix(id, model.DefaultIDPrefix) && !isDefaultID(id) {
		return Target{}, fmt.Errorf("ID %s: only a default ID begins with #; "+
			"give the message's Delayer-Id, or # and its sequence, such as #12", problem.Quote(id))
	}
	return Target{Subject: subject, ID: id}, nil
}

// CleanID checks a subject, and returns an ID as the header parser would read it.
func CleanID(subject, id string) (string, error) {
	if refusal := names.CheckSubject(subject); refusal != nil {
		return "", refusal
	}
	maxBytes := header.MaxNameBytes
	// The time in the ID of a run does not count toward the limit.
	trimmed := header.Trim(id)
	if series, tick, isRun := model.ParseRunID(trimmed); isRun {
		maxBytes += len(model.RunID(series, tick)) - len(series)
	}
	return cleanName("ID", id, maxBytes)
}

// cleanName trims an ID or a tag as the header parser does, and checks it by the same rules. kind is
// "ID" or "tag".
func cleanName(kind, given string, maxBytes int) (string, error) {
	name := header.Trim(given)
	var why string
	switch {
	case name == "":
		why = "it is empty; give the " + kind + " that the message was scheduled with"
	case len(name) > maxBytes:
		why = fmt.Sprintf("it has %d bytes; use at most %d", len(name), maxBytes)
	case !utf8.ValidString(name) || strings.ContainsAny(name, "\r\n"):
		why = "use UTF-8 text on one line"
	default:
		return name, nil
	}
	return "", fmt.Errorf("%s %s: %s", kind, problem.Quote(given), why)
}

// isDefaultID reports whether id is a default ID, spelled as the sidecar spells it.
func isDefaultID(id string) bool {
	seq, err := strconv.ParseUint(strings.TrimPrefix(id, model.DefaultIDPrefix), 10, 64)
	return err == nil && seq > 0 && id == model.DefaultID(seq)
}

// check returns an error if no message can have the target.
func (t Target) check() error {
	var cleaned Target
	var err error
	if t.Tag != "" {
		cleaned, err = ForTag(t.Tag)
	} else {
		cleaned, err = ForID(t.Subject, t.ID)
	}
	if err == nil && cleaned != t {
		return fmt.Errorf("%s: leave out the white space around it", t)
	}
	return err
}

// Meanings returns the targets that a person may mean by this one. An ID that names a run in another
// spelling than delayer's means that run too, but it may also be the ID of an ordinary message.
func (t Target) Meanings() []Target {
	seriesID, tick, isRun := model.ParseRunID(t.ID)
	if !isRun || t.ID == model.RunID(seriesID, tick) {
		return []Target{t}
	}
	return []Target{t, {Subject: t.Subject, ID: model.RunID(seriesID, tick)}}
}

// Key returns the key that delayer writes for the target, in which everything is escaped.
func (t Target) Key() string {
	if t.Tag != "" {
		return tagPrefix + names.EscapeToken(t.Tag)
	}
	return idPrefix + names.EscapeToken(t.ID) + "." + names.EscapeSubject(t.Subject)
}

// Unescaped returns the target's key with nothing escaped.
func (t Target) Unescaped() string {
	if t.Tag != "" {
		return tagPrefix + t.Tag
	}
	return idPrefix + t.ID + "." + t.Subject
}

// Filter returns a pattern that matches every spelling of the target, and other keys of its kind.
func (t Target) Filter() string {
	if t.Tag != "" {
		return tagPrefix + ">"
	}
	return idPrefix + ">"
}

// String describes the target for people.
func (t Target) String() string {
	if t.Tag != "" {
		return "tag " + problem.Quote(t.Tag)
	}
	return "ID " + problem.Quote(t.ID) + " on " + problem.Quote(t.Subject)
}

// CheckStorable returns an error unless a text is a key under Prefix that can be written to the
// bucket. The key need not match any message.
func CheckStorable(key string) error {
	if !strings.HasPrefix(key, Prefix) || !names.IsPattern(key) || len(key) > maxKeyBytes {
		return fmt.Errorf("key %s: use a key that begins with %q, with no space or empty token, of up to %d bytes",
			problem.Quote(key), Prefix, maxKeyBytes)
	}
	return nil
}
