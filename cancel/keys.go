package cancel

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// These begin the keys of the bucket.
const (
	blockPrefix    = "block."     // a block; the result of idBlock or tagBlock follows
	recordPrefix   = "cancelled." // a cancel record; the ID and the subject follow
	barrierPrefix  = "barrier."   // an instance's barrier; the instance's ID follows
	progressPrefix = "recorded."  // how far a partition's cancel records are written; its number follows
)

// BlockKey returns the key that blocks the message with an ID on a subject.
//
// The subject is the one that the message is delivered to, such as "orders.timeout". Leave out the
// prefix "delay." that it is published with.
//
// The ID is the message's Delayer-Id. It can also be a default ID, such as "#12", which every
// message has. The ID of a series blocks all of its runs. To block a single run, give that run's ID
// exactly as delayer spells it, with the time in UTC: "nightly@2027-03-04T02:00:00Z".
//
// White space around the ID is ignored, as it is in a header. BlockKey returns an error for an ID
// or a subject that no message can have, because such a block would never match.
func BlockKey(subject, id string) (string, error) {
	if err := checkSubject(subject); err != nil {
		return "", err
	}
	id, err := cleanName("ID", id)
	if err != nil {
		return "", err
	}
	if strings.HasPrefix(id, "#") && !isDefaultID(id) {
		return "", fmt.Errorf("ID %s: only a default ID begins with #; "+
			"give the message's Delayer-Id, or # and its sequence, such as #12", problem.Quote(id))
	}
	return blockPrefix + idBlock(subject, id), nil
}

// TagBlockKey returns the key that blocks every message with a tag, on all subjects.
//
// White space around the tag is ignored, as it is in a header. TagBlockKey returns an error for a
// tag that no message can have, because such a block would never match.
func TagBlockKey(tag string) (string, error) {
	tag, err := cleanName("tag", tag)
	if err != nil {
		return "", err
	}
	if strings.Contains(tag, ",") {
		return "", fmt.Errorf("tag %s: a comma separates tags; build one key for each tag", problem.Quote(tag))
	}
	return blockPrefix + tagBlock(tag), nil
}

// RecordKey returns the key under which the sidecar stores the record of the last cancel of an ID
// on a subject. Pass the key's value to [DecodeRecord].
//
// The subject and the ID are as for [BlockKey]. A message that has a Delayer-Id has its cancel
// record under that ID, even if it was cancelled by a tag or by its default ID. A run of a series
// that a block stopped has its cancel record under the run's ID.
func RecordKey(subject, id string) (string, error) {
	if err := checkSubject(subject); err != nil {
		return "", err
	}
	id, err := cleanName("ID", id)
	if err != nil {
		return "", err
	}
	return recordKey(subject, id), nil
}

// The sidecar and the functions above both build their keys with the functions below, so the two
// cannot disagree.

// idBlock returns the key of the block for an ID on a subject, without blockPrefix.
func idBlock(subject, id string) string {
	return "id." + names.EscapeToken(id) + "." + names.EscapeSubject(subject)
}

// tagBlock returns the key of the block for a tag, without blockPrefix.
func tagBlock(tag string) string {
	return "tag." + names.EscapeToken(tag)
}

func recordKey(subject, id string) string {
	return recordPrefix + names.EscapeToken(id) + "." + names.EscapeSubject(subject)
}

func progressKey(partition int) string {
	return progressPrefix + strconv.Itoa(partition)
}

// defaultID returns the ID that every message has: # and its sequence in the log.
func defaultID(seq uint64) string {
	return "#" + strconv.FormatUint(seq, 10)
}

// isDefaultID reports whether id is a default ID, spelled as the sidecar spells it.
func isDefaultID(id string) bool {
	seq, err := strconv.ParseUint(strings.TrimPrefix(id, "#"), 10, 64)
	return err == nil && seq > 0 && id == defaultID(seq)
}

func checkSubject(subject string) error {
	// The result is a *problem.Error, which must not be returned as an error while it is nil.
	if refusal := names.CheckSubject(subject); refusal != nil {
		return refusal
	}
	return nil
}

// cleanName trims an ID or a tag as the header parser does, and checks it by the same rules. kind is
// "ID" or "tag".
func cleanName(kind, given string) (string, error) {
	name := header.Trim(given)
	var why string
	switch {
	case name == "":
		why = "it is empty; give the " + kind + " that the message was scheduled with"
	case len(name) > header.MaxNameBytes:
		why = fmt.Sprintf("it has %d bytes; use at most %d", len(name), header.MaxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsAny(name, "\r\n"):
		why = "use UTF-8 text on one line"
	default:
		return name, nil
	}
	return "", fmt.Errorf("%s %s: %s", kind, problem.Quote(given), why)
}
