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

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// maxUnnamed bounds the lines with no ID, of which a digest each is remembered.
const maxUnnamed = 2_000_000

// inFields words a refusal of the headers in terms of the line.
var inFields = strings.NewReplacer(
	"no schedule header", "no due time", " or --zone", "",
	header.In, "in", header.At, "at", header.TimeZone, "time_zone", header.ID, "id", header.Tags, "tags", header.Expires, "expires", header.Delivery, "delivery",
	header.Jitter, "jitter", header.Cron, "cron", header.Missed, "missed", header.Until, "until", header.Count, "count",
)

// parse refuses what the sidecar would, in the same words.
func (r *Reader) parse(item *parsedLine) error {
	l, err := decode(item.Text)
	if err != nil {
		return err
	}
	item.Target, item.ID, item.Data = header.Trim(string(l.Subject)), header.Trim(string(l.ID)), slices.Concat(l.BodyBase64, []byte(l.Body))
	// An exported subject is exact, and one may end in a no-break space.
	if l.Scheduled != "" && names.IsLiteral(string(l.Subject)) {
		item.Target = string(l.Subject)
	}
	switch {
	case l.Lost:
		return errLost
	case item.Target == "":
		return errors.New(`it has no "subject"; name the one that the message should reach`)
	case l.Body != "" && len(l.BodyBase64) > 0:
		return errors.New(`both "body" and "body_base64" are given; keep one`)
	case l.Due != "" && l.At != "":
		return errors.New(`both "due" and "at" are given; keep one`)
	case l.Run != "" && (l.Cron == "" || l.Due == "" && l.At == ""):
		return errors.New(`"run" names the next run of a series; give "cron" and "due" with it, or remove it`)
	}
	if refusal := r.rules.Allowed(item.Target); refusal != nil {
		return refusal
	}
	// A # ID is another deployment's sequence.
	if l.Cron == "" && (item.ID == "" || strings.HasPrefix(item.ID, "#")) {
		if item.ID, err = r.name(l); err != nil {
			return err
		}
	}
	h, err := l.headers(item.ID)
	if err != nil {
		return err
	}
	from, err := l.origin()
	if err != nil {
		return err
	}
	if !r.rules.Again.IsZero() {
		from.Scheduled = r.rules.Again.UnixNano()
	}
	if item.ID != "" && !strings.HasPrefix(item.ID, "#") {
		h.Set(header.Import, from.String())
	}
	if _, refusal := header.Parse(h, true, time.Now()); refusal != nil {
		return errors.New(inFields.Replace(refusal.Text))
	}
	item.Header = header.Pack(h)
	return nil
}

func decode(data []byte) (*line, error) {
	if !utf8.Valid(data) {
		return nil, errors.New(`it is not UTF-8; save the file as that, with binary data in "body_base64" or "headers_base64"`)
	}
	if data[0] != '{' {
		return nil, fmt.Errorf("%s is not a JSON object; write one whole object on each line", problem.Quote(string(data)))
	}
	var l line
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&l)
	if err == nil && decoder.InputOffset() == int64(len(data)) {
		return &l, nil
	}
	var mistyped *json.UnmarshalTypeError
	var notBase64 base64.CorruptInputError
	switch cause := strings.TrimPrefix(fmt.Sprint(err), "json: "); {
	case err == nil:
		return nil, errors.New("more follows the object; write one on each line, with no comma")
	case errors.As(err, &mistyped):
		return nil, fmt.Errorf("%s cannot be a JSON %s here; see \"delayer import --help\"", problem.Quote(mistyped.Field), mistyped.Value)
	case errors.As(err, &notBase64):
		return nil, fmt.Errorf("%w; use the standard alphabet, with padding", err)
	case strings.HasPrefix(cause, "unknown field "):
		field := strings.Trim(problem.Clip(strings.TrimPrefix(cause, "unknown field "), 64), `"`)
		return nil, fmt.Errorf("unknown field %s; remove it, or use the nearest known one, %q", problem.Quote(field), problem.Nearest(strings.ToLower(field), fields()))
	default:
		return nil, fmt.Errorf("it is not valid JSON (%s); write one whole object on each line", problem.Clip(cause, 120))
	}
}

func fields() (known []string) {
	for field := range reflect.TypeFor[line]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		known = append(known, name)
	}
	return known
}

// name gives a line with no ID the same one each time, wherever in the file it is. Equal lines are
// messages of their own, and are numbered.
func (r *Reader) name(l *line) (string, error) {
	tidied, err := json.Marshal(l)
	if err != nil {
		return "", err
	}
	digest := sha256.Sum256(tidied)
	key := binary.BigEndian.Uint64(digest[:])
	if len(r.unnamed) == maxUnnamed && r.unnamed[key] == 0 {
		return "", fmt.Errorf(`it has no "id", and %d lines before it have none, which is the limit; give them IDs, or split the file`, maxUnnamed)
	}
	r.unnamed[key]++
	return fmt.Sprintf("line#%x-%d", digest[:8], r.unnamed[key]), nil
}

func (l *line) headers(id string) (nats.Header, error) {
	h := nats.Header{}
	for name, values := range l.Headers {
		for _, value := range values {
			h.Add(name, string(value))
		}
	}
	for name, values := range l.HeadersBase64 {
		for _, value := range values {
			h.Add(name, string(value))
		}
	}
	for name := range h {
		if !header.IsUsers(name) || name == "" {
			return nil, fmt.Errorf("header %s is never delivered; remove it, or use the line's own fields", problem.Quote(name))
		}
	}
	add := func(name string, value text) { header.AddGiven(h, name, header.Trim(string(value))) }
	add(header.ID, text(id))
	add(header.At, cmp.Or(l.Due, l.At))
	add(header.In, l.In)
	add(header.Expires, l.Expires)
	add(header.Delivery, l.Delivery)
	add(header.Cron, l.Cron)
	add(header.TimeZone, l.TimeZone)
	add(header.Missed, l.Missed)
	add(header.Until, l.Until)
	add(header.Count, text(l.Count))
	add(header.Jitter, l.Jitter)
	var tags []string
	for _, tag := range l.Tags {
		tags = append(tags, string(tag))
	}
	add(header.Tags, text(strings.Join(tags, ",")))
	for name, values := range h {
		for _, value := range values {
			if strings.Contains(value, "\n") {
				return nil, fmt.Errorf("%s %s: it has a line break; remove that", problem.Quote(inFields.Replace(name)), problem.Quote(value))
			}
		}
	}
	return h, nil
}

// origin reads the two times that only an export writes.
func (l *line) origin() (from header.Imported, err error) {
	read := func(field string, value text) int64 {
		if value == "" {
			return 0
		}
		at, bad := time.Parse(time.RFC3339, header.Trim(string(value)))
		if bad != nil || at.Year() < 2000 || at.Year() > 2200 {
			err = fmt.Errorf("%s %s: not a time like 2027-03-04T15:00:00Z; leave it as the export wrote it, or remove it", field, problem.Quote(string(value)))
		}
		return at.UnixNano()
	}
	from.Scheduled, from.Run = read("scheduled", l.Scheduled), read("run", l.Run)
	return from, err
}
