// Package header is the grammar of the Delayer- headers. The sidecar, the client and the CLI share
// it, so that they refuse the same things in the same words. It does no I/O and reads no clock.
package header

import (
	"slices"
	"strings"
)

// Headers that a publisher sets.
const (
	In        = "Delayer-In"
	At        = "Delayer-At"
	TimeZone  = "Delayer-Time-Zone"
	ID        = "Delayer-Id"
	IfExists  = "Delayer-If-Exists"
	Tags      = "Delayer-Tags"
	Cancel    = "Delayer-Cancel"
	CancelTag = "Delayer-Cancel-Tag"
	Hold      = "Delayer-Hold"
	Move      = "Delayer-Move"
	Expires   = "Delayer-Expires"
	Delivery  = "Delayer-Delivery"
	Jitter    = "Delayer-Jitter"
	Cron      = "Delayer-Cron"
	Missed    = "Delayer-Missed"
	Until     = "Delayer-Until"
	Count     = "Delayer-Count"
)

// Headers that delayer sets. A publisher may send them back.
const (
	Due = "Delayer-Due"
	// Ask marks an entry whose result a request to the service API is waiting for.
	Ask = "Delayer-Ask"
	// Import marks an entry that came from a file, and is not to be added twice.
	Import = "Delayer-Import"

	Error     = "Delayer-Error"
	ErrorCode = "Delayer-Error-Code"
	// Target is a dead letter's target when that cannot be part of a subject.
	Target = "Delayer-Error-Target"
	// Packed is the number of bytes at the start of a dead letter's body that hold its headers.
	Packed = "Delayer-Error-Packed"
	// OriginalPrefix goes before the name of a dead letter's header that a stream would act on.
	OriginalPrefix = "Delayer-Error-Original-"
)

// JetStream's headers for deduplication, and for where a sourced message came from.
const (
	MsgID        = "Nats-Msg-Id"
	StreamSource = "Nats-Stream-Source"
)

const ownPrefix = "Delayer-"

var inputs = [...]string{In, At, TimeZone, ID, IfExists, Tags, Cancel, CancelTag, Hold, Move, Expires, Delivery, Jitter, Cron, Missed, Until, Count, Ask, Import}

// A stream would refuse a message with one of these, or act on it.
var (
	brokerNames    = []string{MsgID, "Nats-Rollup", "Nats-Incr", StreamSource, "Nats-TTL"}
	brokerPrefixes = []string{"Nats-Expected-", "Nats-Batch-", "Nats-Schedule", "Nats-Trace-"}
)

// IsOwn reports whether a header is addressed to delayer or set by it.
func IsOwn(name string) bool { return hasPrefixFold(strings.TrimSpace(name), ownPrefix) }

// IsError reports whether a header belongs to a dead letter's explanation.
func IsError(name string) bool {
	return strings.EqualFold(name, Error) || hasPrefixFold(name, Error+"-")
}

// IsBrokers reports whether a header is an instruction to JetStream, meant for one publish only.
func IsBrokers(name string) bool {
	if !hasPrefixFold(name, "Nats-") {
		return false
	}
	for _, prefix := range brokerPrefixes {
		if hasPrefixFold(name, prefix) {
			return true
		}
	}
	return indexFold(brokerNames, name) >= 0
}

// IsUsers reports whether a header is passed on to the target.
func IsUsers(name string) bool { return !IsOwn(name) && !IsBrokers(name) }

// IsPublishable repeats nats.go's rule for a header's name, which is stricter than the server's.
func IsPublishable(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"()/,:;<=>?@[\]{}`, r)
	})
}

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}

func indexFold(names []string, name string) int {
	// The exact spelling is the usual one, and far quicker to find.
	if i := slices.Index(names, name); i >= 0 {
		return i
	}
	for i, known := range names {
		if len(known) == len(name) && strings.EqualFold(known, name) {
			return i
		}
	}
	return -1
}
