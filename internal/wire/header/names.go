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

// Headers that a publisher sets, and that level 1 refuses as unknown.
const (
	MaxWait = "Delayer-Max-Wait"

	Retry       = "Delayer-Retry"
	Attempt     = "Delayer-Attempt" // delayer also sets it, on the delivery of a retry
	MaxAttempts = "Delayer-Max-Attempts"
	Reason      = "Delayer-Reason"

	// Each of these sets the header whose name follows targetPrefix on the delivery.
	TargetRollup = "Delayer-Target-Nats-Rollup"
	TargetTTL    = "Delayer-Target-Nats-TTL"
	TargetIncr   = "Delayer-Target-Nats-Incr"
)

// levelOneHeaders and laterHeaders list the two groups of headers above.
var (
	levelOneHeaders = [...]string{
		In, At, TimeZone, ID, IfExists, Tags, Cancel, CancelTag, Hold, Move, Expires, Delivery, Jitter,
		Cron, Missed, Until, Count,
	}
	laterHeaders = [...]string{
		MaxWait, TargetRollup, TargetTTL, TargetIncr, Retry, Attempt, MaxAttempts, Reason,
	}
)

// Headers that delayer sets on entries which it writes to the log itself.
const (
	// Ask holds the address of a request to the service API that waits for the entry's result.
	Ask = "Delayer-Ask"
	// Import marks an entry that came from an export, and must not be added twice.
	Import = "Delayer-Import"
)

// Headers of the sources. Parse does not know them.
const (
	// Fetched marks a message of a user's stream that a sidecar has stored, because the server did not copy it.
	Fetched = "Delayer-Fetched"
	// LeftIn holds the stream and the sequence of a message that was too large to copy. It is in the dead letter.
	LeftIn = "Delayer-Left-In"
	// FailedCancel holds the stream of a message that was to cancel, and had no ID. It is in the dead letter.
	FailedCancel = "Delayer-Failed-Cancel"
	// MissingID holds the stream of a message that lacks its source's id-field. It is in the dead letter.
	MissingID = "Delayer-Missing-Id"
	// Readings holds the version of an admin command that sets the readings.
	Readings = "Delayer-Readings"
	// Boundary holds a reading's token and its boundary, once for each reading in that command.
	Boundary = "Delayer-Boundary"
	// Via lists the sources that a delivery has come back through. It lacks delayer's prefix, because
	// released clients would refuse to publish such a delivery again.
	Via = "Via-Delayer"
)

// parsedHeaders lists every header that Parse reads. Those that level 1 lacks come last.
var parsedHeaders = slices.Concat(levelOneHeaders[:], []string{Ask, Import, Due}, laterHeaders[:])

// maxParsedHeaders is the length of parsedHeaders.
const maxParsedHeaders = len(levelOneHeaders) + 3 + len(laterHeaders)

// Headers that delayer sets on deliveries and dead letters. Parse does not refuse them, so that a
// subscriber can publish a message again without removing them.
const (
	// Due holds the due time of a delivery.
	Due = "Delayer-Due"

	// Error and ErrorCode say why a message was dead-lettered.
	Error     = "Delayer-Error"
	ErrorCode = "Delayer-Error-Code"
	// Target holds a dead letter's target, if the target cannot be part of a subject.
	Target = "Delayer-Error-Target"
	// Packed holds the number of bytes at the start of a dead letter's body that are its headers.
	Packed = "Delayer-Error-Packed"
	// Dropped holds the size of a body that a dead letter was stored without.
	Dropped = "Delayer-Error-Dropped"
	// OriginalPrefix goes before the name of a header that the dead-letter stream would act on.
	OriginalPrefix = "Delayer-Error-Original-"
)

// Headers of JetStream's that delayer uses.
const (
	// MsgID lets a stream recognize a message that it has already stored.
	MsgID = "Nats-Msg-Id"
	// StreamSource says which stream a sourced message was copied from.
	StreamSource = "Nats-Stream-Source"
	// MarkerReason is in a message with which the server marks that a subject's last message is gone.
	MarkerReason = "Nats-Marker-Reason"
)

const ownPrefix = "Delayer-"

// A stream acts on the headers with these names and prefixes, or refuses a message that has one.
var (
	brokerNames    = []string{MsgID, "Nats-Rollup", "Nats-Incr", StreamSource, "Nats-TTL"}
	brokerPrefixes = []string{"Nats-Expected-", "Nats-Batch-", "Nats-Schedule", "Nats-Trace-"}
)

// IsOwn reports whether a header is addressed to delayer or set by it.
func IsOwn(name string) bool { return hasPrefixFold(strings.TrimSpace(name), ownPrefix) }

// IsOnDelivery reports whether a header is one of those with which delayer describes a delivery.
func IsOnDelivery(name string) bool {
	return indexFold([]string{ID, Due, Tags, Attempt}, strings.TrimSpace(name)) >= 0
}

// IsError reports whether a header is part of a dead letter's explanation.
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

// IsDeliveryMsgID reports whether a Nats-Msg-Id has the form of a delivery's, which ends with
// -<sequence>-<time>, and for a series with -<run> too.
func IsDeliveryMsgID(id string) bool {
	parts := strings.Split(id, "-")
	isSequence := func(part string) bool { return part != "" && strings.Trim(part, "0123456789") == "" }
	return len(parts) >= 3 && slices.ContainsFunc(parts[1:len(parts)-1], isSequence)
}

// IsUsers reports whether a header is the publisher's own, and so is passed on to the target.
func IsUsers(name string) bool { return !IsOwn(name) && !IsBrokers(name) }

// IsPublishable reports whether nats.go will publish a header with this name. Its rule, which this
// function repeats, is stricter than the server's.
func IsPublishable(name string) bool {
	return name != "" && !strings.ContainsFunc(name, isBadInName)
}

func isBadInName(r rune) bool {
	return r <= ' ' || r > '~' || strings.ContainsRune(`"()/,:;<=>?@[\]{}`, r)
}

// hasPrefixFold is strings.HasPrefix without regard to letter case.
func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}

// indexFold is slices.Index without regard to letter case.
func indexFold(names []string, name string) int {
	// The exact spelling is the usual one, and is far quicker to find.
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
