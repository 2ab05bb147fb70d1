package blockkey

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Readings returns every target that a key with this value blocks. If there is none, Mistake says
// why.
func Readings(key string, value []byte) []Target {
	return slices.Collect(readings(key, value))
}

// Blocks reports whether a key with this value blocks a target.
func Blocks(key string, value []byte, target Target) bool {
	for reading := range readings(key, value) {
		if reading == target {
			return true
		}
	}
	return false
}

func readings(key string, value []byte) iter.Seq[Target] {
	return func(yield func(Target) bool) {
		if !names.IsLiteral(key) {
			return
		}
		first, isEscaped := asEscaped(key)
		isEscaped = isEscaped && first.check() == nil
		if isEscaped && string(value) == ExactValue {
			yield(first)
			return
		}
		for target := range splits(key, unescape) {
			if target.check() == nil && !yield(target) {
				return
			}
		}

		// Whoever writes user=2E7 means user.7, but whoever writes user=25 may mean just that.
		isSurelyEscaped := isEscaped && lowerEscapes(key) != key
		if isSurelyEscaped || unescape(key) == key {
			return
		}
		for target := range splits(key, asTyped) {
			if target.check() == nil && !yield(target) {
				return
			}
		}
	}
}

// splits yields the tag of a key, or else each way to split the key into an ID and a subject. It
// passes each part through decode, and checks nothing.
func splits(key string, decode func(string) string) iter.Seq[Target] {
	return func(yield func(Target) bool) {
		if tag, isTag := strings.CutPrefix(key, tagPrefix); isTag {
			yield(Target{Tag: decode(tag)})
			return
		}
		rest, isID := strings.CutPrefix(key, idPrefix)
		if !isID {
			return
		}
		for i := range len(rest) {
			// The dots of a subject have no escape, which keeps the spellings of most targets few.
			if rest[i] != '.' || hasEscapedDot(rest[i+1:]) {
				continue
			}
			if !yield(Target{ID: decode(rest[:i]), Subject: decode(rest[i+1:])}) {
				return
			}
		}
	}
}

func asTyped(text string) string { return text }

// firstSplit returns the reading of a key in which only an escaped dot is part of the ID.
func firstSplit(key string) (_ Target, exists bool) {
	for target := range splits(key, unescape) {
		return target, true
	}
	return Target{}, false
}

// asEscaped returns the target whose Key is key, if there is one.
func asEscaped(key string) (_ Target, exists bool) {
	target, exists := firstSplit(key)
	return target, exists && target.Key() == key
}

// Mistake says why a key under Prefix can match no message, and gives the fix. It returns "" for a
// key that can match.
func Mistake(key string) string {
	for range readings(key, nil) {
		return ""
	}
	const forms = "write block.tag.<tag> or block.id.<id>.<subject>"
	kind, rest, _ := strings.Cut(strings.TrimPrefix(key, Prefix), ".")
	meant := strings.TrimSuffix(strings.ToLower(kind), "s")
	switch {
	case !names.IsLiteral(key):
		return "a key cannot have a wildcard; block each tag or ID, or pause the subjects"
	case meant != "tag" && meant != "id", rest == "":
		return "it names neither a tag nor an ID; " + forms
	case meant == "id" && !strings.Contains(rest, "."):
		return "it has no subject; write " + problem.Quote(idPrefix+rest+".<subject>")
	case meant != kind:
		return fmt.Sprintf("%s is not a kind of block; write %s", problem.Quote(kind), problem.Quote(Prefix+meant+"."+rest))
	}
	target, exists := firstSplit(key)
	if !exists {
		return "its subject has an escaped dot; write the dots of the subject as they are"
	}
	return target.check().Error()
}
