// Package header is the grammar of the Delayer- headers. The sidecar, the client and the CLI share
// it, so that they refuse the same things in the same words. It does no I/O and reads no clock.
package header

import (
	"slices"
	"strings"

	"github.com/nats-delayer/delayer/internal/problem"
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

// Remove deletes the named headers, in whatever letter case they were written.
func Remove(h map[string][]string, names ...string) {
	for name := range h {
		if indexFold(names, strings.TrimSpace(name)) >= 0 {
			delete(h, name)
		}
	}
}

// Has reports whether h has the header, in any letter case.
func Has(h map[string][]string, name string) bool {
	for other := range h {
		if strings.EqualFold(strings.TrimSpace(other), name) {
			return true
		}
	}
	return false
}

// Get returns a header's first value. Of several spellings it takes the same one each time.
func Get(h map[string][]string, name string) (value string) {
	found := ""
	for other, values := range h {
		if other > found && len(values) > 0 && strings.EqualFold(strings.TrimSpace(other), name) {
			found, value = other, values[0]
		}
	}
	return value
}

// IsTimed reports whether h has a header that gives a due time.
func IsTimed(h map[string][]string) bool { return Has(h, In) || Has(h, At) || Has(h, Cron) }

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

// synonyms are what people guess that spelling alone would not lead back from.
var synonyms = map[string]string{"delay": In, "after": In, "time": At, "when": At, "ttl": Expires, "tz": TimeZone, "zone": TimeZone, "every": Cron, "repeat": Cron}

func unknownHeader(name string) *problem.Error {
	word := strings.ToLower(problem.Clip(name, 64)[len(ownPrefix):])
	nearest, known := synonyms[word]
	if !known {
		var words []string
		for _, input := range inputs[:slices.Index(inputs[:], Ask)] {
			words = append(words, strings.ToLower(input[len(ownPrefix):]))
		}
		nearest = inputs[slices.Index(words, problem.Nearest(word, words))]
	}
	return problem.New(problem.UnknownHeader, "unknown header %s: remove it, or use the nearest known one, %s", problem.Quote(name), nearest)
}

// AddGiven adds a value unless it is empty. One that is there stays, so that Parse sees a conflict.
func AddGiven(h map[string][]string, name, value string) {
	if value != "" {
		h[name] = append(h[name], value)
	}
}
