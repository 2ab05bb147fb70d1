package cancel

import (
	"strconv"

	"github.com/nats-delayer/delayer/internal/wire/blockkey"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// These begin the keys of the bucket that are not blocks.
const (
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
	target, err := blockkey.ForID(subject, id)
	if err != nil {
		return "", err
	}
	return target.Key(), nil
}

// TagBlockKey returns the key that blocks every message with a tag, on all subjects.
//
// White space around the tag is ignored, as it is in a header. TagBlockKey returns an error for a
// tag that no message can have, because such a block would never match.
func TagBlockKey(tag string) (string, error) {
	target, err := blockkey.ForTag(tag)
	if err != nil {
		return "", err
	}
	return target.Key(), nil
}

// RecordKey returns the key under which the sidecar stores the record of the last cancel of an ID
// on a subject. Pass the key's value to [DecodeRecord].
//
// The subject and the ID are as for [BlockKey]. A message that has a Delayer-Id has its cancel
// record under that ID, even if it was cancelled by a tag or by its default ID. A run of a series
// that a block stopped has its cancel record under the run's ID.
func RecordKey(subject, id string) (string, error) {
	id, err := blockkey.CleanID(subject, id)
	if err != nil {
		return "", err
	}
	return recordKey(subject, id), nil
}

func recordKey(subject, id string) string {
	return recordPrefix + names.EscapeToken(id) + "." + names.EscapeSubject(subject)
}

func progressKey(partition int) string {
	return progressPrefix + strconv.Itoa(partition)
}
