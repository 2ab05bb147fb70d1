// Package transfer writes and reads pending messages and their controls as JSON Lines, the format of
// "delayer export" and "delayer import". It does not talk to a server. docs/guides/export.md describes
// the format.
//
// To export, give a Writer the controls that a ControlFilter keeps, and then each page of messages after
// passing it through a SeenIDs. To import, range over the batches of a Reader.
package transfer

import (
	"bytes"
	"encoding/json"
	"strconv"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// The versions of the format.
const (
	// FirstFormat is what the first release reads. It has only messages.
	FirstFormat = 1
	// CurrentFormat is the newest version that a Reader accepts. It has the controls before the messages.
	CurrentFormat = 2
)

// frame is the first or the last line of an export. The first line has Format, Name and Time. The
// last line has Count, the number of messages, and Controls, so that a reader can tell if any lines are
// missing.
type frame struct {
	Format   *int   `json:"delayer_export,omitempty"`
	Name     string `json:"name,omitempty"`
	Time     string `json:"time,omitempty"`
	Count    *int   `json:"delayer_export_end,omitempty"`
	Controls int    `json:"controls,omitempty"`
}

// frameMark occurs in both kinds of frame. A line without it need not be decoded as a frame.
const frameMark = `"delayer_export`

// line is one message. Its values are written like those of the corresponding headers.
//
// A line with no ID gets an ID from the digest of this struct's JSON. Changing the order of the
// fields would change those IDs, and a repeated import would then add the messages twice.
type line struct {
	Subject  text  `json:"subject"`
	ID       text  `json:"id,omitempty"`
	Due      text  `json:"due,omitempty"`
	At       text  `json:"at,omitempty"`
	In       text  `json:"in,omitempty"`
	Tags     texts `json:"tags,omitempty"`
	Expires  text  `json:"expires,omitempty"`
	Delivery text  `json:"delivery,omitempty"`
	MaxWait  text  `json:"max_wait,omitempty"`

	// These fields describe a retry. Only an export writes RetryOf, which identifies the delivery that failed.
	Attempt json.Number `json:"attempt,omitempty"`
	RetryOf text        `json:"retry_of,omitempty"`

	// These fields describe a series. Run is the time that names its next run.
	Cron     text        `json:"cron,omitempty"`
	TimeZone text        `json:"time_zone,omitempty"`
	Missed   text        `json:"missed,omitempty"`
	Until    text        `json:"until,omitempty"`
	Count    json.Number `json:"count,omitempty"`
	Jitter   text        `json:"jitter,omitempty"`
	Run      text        `json:"run,omitempty"`

	// Only an export writes these fields. Scheduled is when the message was published.
	Scheduled text `json:"scheduled,omitempty"`
	Releasing bool `json:"releasing,omitempty"`
	Lost      bool `json:"lost,omitempty"`
	// Spared is set if the message was pending although a hold covered it.
	Spared bool `json:"spared,omitempty"`
	// WaitingSince is the time that MaxWait counts from.
	WaitingSince text `json:"waiting_since,omitempty"`

	Headers       map[string]texts    `json:"headers,omitempty"`
	HeadersBase64 map[string][][]byte `json:"headers_base64,omitempty"`
	Body          body                `json:"body,omitempty"`
	BodyBase64    []byte              `json:"body_base64,omitempty"`
}

// body is a message's body. It is decoded from a JSON string, and null is an empty body. Any other
// JSON value is the body itself, exactly as it is written.
type body string

func (b *body) UnmarshalJSON(data []byte) error {
	isString := data[0] == '"'
	isNull := data[0] == 'n'
	switch {
	case isString && bytes.IndexByte(data, '\\') < 0:
		// Most strings have no escapes, so they need no second pass through the decoder.
		*b = body(data[1 : len(data)-1])
	case isString || isNull:
		return json.Unmarshal(data, (*string)(b))
	default:
		*b = body(data)
	}
	return nil
}

// text is a string that can also be decoded from a JSON number or boolean.
type text string

func (t *text) UnmarshalJSON(data []byte) error {
	if data[0] == '{' || data[0] == '[' {
		// This fails, with the kind of error to which the decoder adds the field's name.
		return json.Unmarshal(data, (*string)(t))
	}
	return (*body)(t).UnmarshalJSON(data)
}

// wholeText writes a JSON number as a header needs it. A header refuses 3.000, which could be three thousand, but in
// JSON a point is always a decimal point. A number that is not whole stays as it is, for the header to refuse.
func wholeText(number json.Number) text {
	whole, err := header.ParseJSONWhole([]byte(number))
	if err != nil {
		return text(number)
	}
	return text(strconv.FormatInt(whole, 10))
}

// texts is a list that can also be decoded from a single value.
type texts []text

func (t *texts) UnmarshalJSON(data []byte) error {
	isListOrNull := data[0] == '[' || data[0] == 'n'
	if isListOrNull {
		return json.Unmarshal(data, (*[]text)(t))
	}
	*t = make(texts, 1)
	return (*t)[0].UnmarshalJSON(data)
}
