package transfer

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// maxUnnamed limits the number of different lines with no ID, since a digest of each stays in memory.
const maxUnnamed = 2_000_000

// headersToFields rewrites an error about headers so that it names the line's fields.
var headersToFields = strings.NewReplacer(
	" or --zone", "",
	header.In, "in",
	header.At, "at",
	header.TimeZone, "time_zone",
	header.ID, "id",
	header.Tags, "tags",
	header.Expires, "expires",
	header.Delivery, "delivery",
	header.Jitter, "jitter",
	header.MaxWait, "max_wait",
	header.Cron, "cron",
	header.Missed, "missed",
	header.Until, "until",
	header.Count, "count",
)

var errTextAfterObject = errors.New("more text follows the object; write one object on each line, with no comma")

// parsedLine is a control, or a line that is meant to be a message.
type parsedLine struct {
	number int
	// raw is the line as it was written. It is valid until the next line is read.
	raw     []byte
	id      string
	message codec.Import
	// control is set if the line is a control. Then export is the first line of the export that it is in,
	// if it is in one.
	control *api.Control
	export  string
	// problem is the reason that the line cannot be imported, or nil.
	problem error
}

// requestBytes returns the room that the line takes in an import request.
func (p *parsedLine) requestBytes() int {
	if p.control != nil {
		encoded, _ := json.Marshal(p.control) // This cannot fail, since the control came from JSON.
		return len(encoded) + messageOverhead
	}
	return len(p.message.Target) + len(p.message.Header) + len(p.message.Data) + messageOverhead
}

// parser turns lines into messages, as a publisher would send them. It belongs to one Reader.
type parser struct {
	rules Rules
	// unnamed counts the lines with no ID so far, by the digest of their fields.
	unnamed map[uint64]uint32
}

// parse fills in a line's ID and message. It refuses whatever the sidecar would refuse, and with the
// same reason.
func (p *parser) parse(parsed *parsedLine) error {
	l, err := decodeLine(parsed.raw)
	if err != nil {
		return err
	}
	if err := l.checkFields(); err != nil {
		return err
	}
	l.takeDeliveryHeader()
	target := l.target()
	if refusal := p.rules.Allowed(target); refusal != nil {
		return refusal
	}

	id := header.Trim(string(l.ID))
	// A series must have a real ID, and so must a debounce. If it has none, header.Parse says so below.
	if l.Cron == "" && l.MaxWait == "" && id == "" {
		id, err = p.generateID(l)
		if err != nil {
			return err
		}
	}
	headers, err := l.toHeaders(id)
	if err != nil {
		return err
	}
	origin, err := l.origin()
	if err != nil {
		return err
	}
	if !p.rules.Again.IsZero() {
		origin.Scheduled = p.rules.Again.UnixNano()
	}
	if isRealID(id) {
		headers.Set(header.Import, origin.String())
	}
	command, refusal := header.Parse(headers, true, time.Now())
	if refusal != nil {
		return errors.New(refusal.TextWith(headersToFields))
	}
	if refusal := header.CheckIDNotIgnored(headers, &command); refusal != nil {
		return refusal
	}
	header.Respell(headers, header.LoadZone)

	parsed.id = id
	parsed.message = codec.Import{
		Target: target,
		Header: header.Pack(headers),
		Data:   slices.Concat(l.BodyBase64, []byte(l.Body)),
	}
	// The request needs some room of its own, even with only this message in it.
	if parsed.requestBytes()+messageOverhead > p.rules.MaxPayload {
		return ErrTooLarge
	}
	return nil
}

// isRealID reports whether an ID can be used in another deployment. An ID such as "#18" cannot,
// because it is a sequence in the log that it came from.
func isRealID(id string) bool {
	return id != "" && !strings.HasPrefix(id, "#")
}

// generateID returns an ID for a line that has none. The ID depends on the line's fields and not on
// its position, so a repeated import gives it the same ID. Equal lines are separate messages, and
// are numbered.
func (p *parser) generateID(l *line) (string, error) {
	canonical, err := json.Marshal(l)
	if err != nil {
		return "", err
	}
	digest := sha256.Sum256(canonical)
	key := binary.BigEndian.Uint64(digest[:])
	if len(p.unnamed) == maxUnnamed && p.unnamed[key] == 0 {
		return "", fmt.Errorf(`it has no "id", and the limit of %d such lines has been reached; `+
			"give the lines IDs, or split the file", maxUnnamed)
	}
	p.unnamed[key]++
	return fmt.Sprintf("line#%x-%d", digest[:8], p.unnamed[key]), nil
}

// decodeLine decodes a line that is not empty. It must be one JSON object with only known fields.
func decodeLine(data []byte) (*line, error) {
	if !utf8.Valid(data) {
		return nil, errors.New(`it is not UTF-8; save the file as UTF-8, ` +
			`and put binary data in "body_base64" or "headers_base64"`)
	}
	if data[0] != '{' {
		return nil, fmt.Errorf("%s is not a JSON object; write one whole object on each line",
			problem.Quote(string(data)))
	}
	var l line
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&l); err != nil {
		return nil, explainJSON(err)
	}
	if decoder.InputOffset() != int64(len(data)) {
		return nil, errTextAfterObject
	}
	return &l, nil
}

// explainJSON rewrites an error of the JSON decoder so that it gives the fix.
func explainJSON(err error) error {
	var wrongType *json.UnmarshalTypeError
	if errors.As(err, &wrongType) {
		return fmt.Errorf(`%s cannot be a JSON %s here; see "delayer import --help"`,
			problem.Quote(wrongType.Field), wrongType.Value)
	}
	var notBase64 base64.CorruptInputError
	if errors.As(err, &notBase64) {
		return fmt.Errorf("%w; use the standard alphabet, with padding", err)
	}
	// The decoder has no error type for an unknown field.
	cause := strings.TrimPrefix(err.Error(), "json: ")
	if quoted, isUnknownField := strings.CutPrefix(cause, "unknown field "); isUnknownField {
		field := strings.Trim(problem.Clip(quoted, 64), `"`)
		return fmt.Errorf("unknown field %s: correct its name or remove it%s",
			problem.Quote(field), problem.Suggest(field, fieldNames()))
	}
	return fmt.Errorf("it is not valid JSON (%s); write one whole object on each line", problem.Clip(cause, 120))
}

// fieldNames returns the JSON names of a line's fields.
func fieldNames() []string {
	var known []string
	for field := range reflect.TypeFor[line]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		known = append(known, name)
	}
	return known
}

// checkFields finds the fields that are missing or that contradict each other.
func (l *line) checkFields() error {
	hasDueTime := l.Due != "" || l.At != ""
	switch {
	case l.Lost:
		return errors.New("its headers and body were on a damaged page, and are lost; publish the message again")
	case l.target() == "":
		return errors.New(`it has no "subject"; give the subject that the message should be delivered to`)
	case l.Body != "" && len(l.BodyBase64) > 0:
		return errors.New(`both "body" and "body_base64" are given; keep one`)
	case l.Due != "" && l.At != "":
		return errors.New(`both "due" and "at" are given; keep one`)
	case l.Run != "" && (l.Cron == "" || !hasDueTime):
		return errors.New(`"run" names the next run of a series; give "cron" and "due" with it, or remove it`)
	case l.WaitingSince != "" && (l.MaxWait == "" || !hasDueTime):
		return errors.New(`"waiting_since" is what "max_wait" counts from; give that and "due" with it, or remove it`)
	}
	return nil
}

// takeDeliveryHeader moves Delayer-Delivery from the headers to its own field. The first release's export
// has it among the headers if it is a mode which that release does not know.
func (l *line) takeDeliveryHeader() {
	values := l.Headers[header.Delivery]
	if l.Scheduled != "" && l.Delivery == "" && len(values) == 1 {
		l.Delivery = values[0]
		delete(l.Headers, header.Delivery)
	}
}

// target returns the subject to deliver to. A subject that was written by hand is trimmed. An
// exported subject is kept exactly, because a valid subject can end in a no-break space.
func (l *line) target() string {
	subject := string(l.Subject)
	isExported := l.Scheduled != ""
	if isExported && names.IsLiteral(subject) {
		return subject
	}
	return header.Trim(subject)
}

// toHeaders returns the message's own headers, together with the headers that schedule it.
func (l *line) toHeaders(id string) (nats.Header, error) {
	headers, err := l.userHeaders()
	if err != nil {
		return nil, err
	}
	tags := make([]string, len(l.Tags))
	for i, tag := range l.Tags {
		tags[i] = string(tag)
	}
	for _, field := range [...]struct {
		header string
		value  text
	}{
		{header.ID, text(id)},
		{header.At, cmp.Or(l.Due, l.At)},
		{header.In, l.In},
		{header.Expires, l.Expires},
		{header.Delivery, l.Delivery},
		{header.MaxWait, l.MaxWait},
		{header.Cron, l.Cron},
		{header.TimeZone, l.TimeZone},
		{header.Missed, l.Missed},
		{header.Until, l.Until},
		{header.Count, wholeText(l.Count)},
		{header.Jitter, l.Jitter},
		{header.Tags, text(strings.Join(tags, ","))},
	} {
		header.AddGiven(headers, field.header, header.Trim(string(field.value)))
	}

	// Packed headers are separated by line breaks, so a line break in a value would add a header.
	for name, values := range headers {
		for _, value := range values {
			if strings.Contains(value, "\n") {
				return nil, fmt.Errorf("%s %s: the value has a line break; remove it",
					problem.Quote(headersToFields.Replace(name)), problem.Quote(value))
			}
		}
	}
	return headers, nil
}

// userHeaders returns the headers that will be delivered with the message.
func (l *line) userHeaders() (nats.Header, error) {
	headers := nats.Header{}
	for name, values := range l.Headers {
		for _, value := range values {
			headers.Add(name, string(value))
		}
	}
	for name, values := range l.HeadersBase64 {
		for _, value := range values {
			headers.Add(name, string(value))
		}
	}
	if refusal := header.CheckNotForLog(headers); refusal != nil {
		return nil, refusal
	}
	for name := range headers {
		isDelivered := header.IsUsers(name) || header.IsForTarget(name)
		if !isDelivered || name == "" {
			return nil, fmt.Errorf("header %s is never delivered; remove it, or use the line's own fields",
				problem.Quote(name))
		}
	}
	return headers, nil
}

// origin reads the fields that only an export writes.
func (l *line) origin() (header.Imported, error) {
	run, err := parseExportedTime("run", l.Run)
	if err != nil {
		return header.Imported{}, err
	}
	scheduled, err := parseExportedTime("scheduled", l.Scheduled)
	if err != nil {
		return header.Imported{}, err
	}
	since, err := parseExportedTime("waiting_since", l.WaitingSince)
	if err != nil {
		return header.Imported{}, err
	}
	retryOf, err := l.retryOf()
	if err != nil {
		return header.Imported{}, err
	}
	return header.Imported{Scheduled: scheduled, Run: run, Spared: l.Spared, WaitingSince: since, RetryOf: retryOf}, nil
}

// retryOf returns nil if the line is no retry.
func (l *line) retryOf() (*header.Failure, error) {
	if l.Attempt == "" && l.RetryOf == "" {
		return nil, nil
	}
	attempt, _ := header.ParseJSONWhole([]byte(l.Attempt)) // An error gives a number that no retry has.
	failure, ok := header.ParseFailure(uint64(attempt)-1, string(l.RetryOf))
	if !ok || l.Cron != "" || l.MaxWait != "" {
		return nil, fmt.Errorf(`attempt %s: a retry has an "attempt" of 2 or more, no "cron" or "max_wait", `+
			`and the "retry_of" that the export wrote, if any; correct them, or remove both`, problem.Quote(string(l.Attempt)))
	}
	return failure, nil
}

// parseExportedTime returns a time in Unix nanoseconds, or zero if the field is empty.
func parseExportedTime(field string, value text) (int64, error) {
	if value == "" {
		return 0, nil
	}
	parsed, err := header.ParseTime(string(value), nil)
	if err != nil || parsed.Year() < 2000 || parsed.Year() > 2200 {
		return 0, fmt.Errorf("%s %s: not a time like 2027-03-04T15:00:00Z; leave it as the export wrote it, or remove it",
			field, problem.Quote(string(value)))
	}
	return parsed.UnixNano(), nil
}
