// Package reading has the rules for the entries that come from a user's stream: where an entry says that it
// is from, and what it asks for. It does no I/O.
//
// Such an entry is either a copy, which the server has stored, or a fetched message, which a sidecar has
// stored because the server did not.
package reading

import (
	"slices"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// Copy is what the server says about a message that it has copied.
type Copy struct {
	Name model.ReadingName
	// Seq and Subject are the message's in the user's stream.
	Seq     uint64
	Subject string
}

// CopyOf reports whether an entry is a copy. The server adds this header after all others, and refuses a publish
// that has it:
//
//	Nats-Stream-Source: <stream> <sequence> <filters> <destinations> <subject> [<identity>]
func CopyOf(h map[string][]string) (_ Copy, isCopy bool) {
	values := h[header.StreamSource]
	if len(values) == 0 {
		return Copy{}, false
	}
	var fields [6]string
	rest := values[len(values)-1]
	for i := range fields {
		fields[i], rest, _ = strings.Cut(rest, " ")
	}
	seq, _ := strconv.ParseUint(fields[1], 10, 64) // A sequence of zero is never accepted.
	name := model.ReadingName{Stream: fields[0], Filters: fields[2], Destinations: fields[3], Identity: fields[5]}
	return Copy{Name: name, Seq: seq, Subject: fields[4]}, true
}

// IsOf reports whether the copy belongs to a reading. A publisher can get the header past the server, behind a
// line feed in another header. So a copy must have the origin's identity, if that is known.
func (c *Copy) IsOf(name *model.ReadingName) bool {
	sameStream := c.Name.Identity == name.Identity || name.Identity == ""
	return c.Name.Filters == name.Filters && c.Name.Stream == name.Stream &&
		c.Name.Destinations == name.Destinations && sameStream
}

// IsOperators reports whether the copy is from a JetStream source that an operator has added to the log by
// hand. Each of delayer's own is local, and puts the prefix before the subjects.
func (c *Copy) IsOperators(d names.Deployment) bool {
	isExternal := strings.Contains(c.Name.Stream, ":")
	destination, hasPrefix := strings.CutPrefix(c.Name.Destinations, d.Prefix)
	hasSeveral := strings.Contains(c.Name.Filters, "\f") && !strings.Contains(c.Name.Filters, "\f"+GenerationPrefix)
	return isExternal || hasSeveral || !hasPrefix || !strings.HasPrefix(destination, ".")
}

// GenerationPrefix begins the second filter of a JetStream source that has a generation.
const GenerationPrefix = "_delayer_"

// Fetched is what a sidecar says about a message that it has fetched.
type Fetched struct {
	// Token names the reading.
	Token string
	Seq   uint64
	// TooLarge is the size of a message that does not fit in the log, and otherwise zero. The entry of
	// such a message has no body.
	TooLarge uint64
}

// String returns the value of the header Delayer-Fetched.
func (f Fetched) String() string {
	return f.Token + " " + strconv.FormatUint(f.Seq, 10) + " " + strconv.FormatUint(f.TooLarge, 10)
}

// FetchedOf reports whether an entry says that it is a fetched message.
func FetchedOf(h map[string][]string) (_ Fetched, isFetched bool) {
	values := h[header.Fetched]
	if len(values) == 0 {
		return Fetched{}, false
	}
	fields := strings.Split(values[0], " ")
	if len(fields) != 3 {
		return Fetched{}, false
	}
	seq, seqErr := strconv.ParseUint(fields[1], 10, 64)
	size, sizeErr := strconv.ParseUint(fields[2], 10, 64)
	return Fetched{Token: fields[0], Seq: seq, TooLarge: size}, seqErr == nil && sizeErr == nil
}

// Wants reports whether a message lies in one of a reading's takes, and in none of its skips.
func Wants(takes, skips []model.Span, subject string, seq uint64) bool {
	has := func(span model.Span) bool {
		return span.After < seq && seq <= span.UpTo && names.Match(span.Filter, subject)
	}
	return slices.ContainsFunc(takes, has) && !slices.ContainsFunc(skips, has)
}

// IsDeleteMarker reports whether a message is one that the server puts in place of a subject's last message.
func IsDeleteMarker(h map[string][]string) bool { return len(h[header.MarkerReason]) > 0 }
