// Package transfer writes and reads pending messages as JSON Lines, as docs/guides/export.md describes
// them. It talks to no server.
package transfer

import (
	"bytes"
	"encoding/json"
	"errors"
)

const format = 1

// frame is an export's first line, with Format, or its last, with Count.
type frame struct {
	Format *int   `json:"delayer_export,omitempty"`
	Name   string `json:"name,omitempty"`
	Time   string `json:"time,omitempty"`
	Count  *int   `json:"delayer_export_end,omitempty"`
}

// frameMark is in both of those lines.
const frameMark = `"delayer_export`

// line is one message. Its fields are spelled as the headers are.
type line struct {
	Subject  text  `json:"subject"`
	ID       text  `json:"id,omitempty"`
	Due      text  `json:"due,omitempty"`
	At       text  `json:"at,omitempty"`
	In       text  `json:"in,omitempty"`
	Tags     texts `json:"tags,omitempty"`
	Expires  text  `json:"expires,omitempty"`
	Delivery text  `json:"delivery,omitempty"`

	Cron     text        `json:"cron,omitempty"`
	TimeZone text        `json:"time_zone,omitempty"`
	Missed   text        `json:"missed,omitempty"`
	Until    text        `json:"until,omitempty"`
	Count    json.Number `json:"count,omitempty"`
	Jitter   text        `json:"jitter,omitempty"`
	Run      text        `json:"run,omitempty"`

	Scheduled text `json:"scheduled,omitempty"`
	Releasing bool `json:"releasing,omitempty"`
	Lost      bool `json:"lost,omitempty"`

	Headers       map[string]texts    `json:"headers,omitempty"`
	HeadersBase64 map[string][][]byte `json:"headers_base64,omitempty"`
	Body          body                `json:"body,omitempty"`
	BodyBase64    []byte              `json:"body_base64,omitempty"`
}

// body is read from a string, or from any other JSON as it is written.
type body string

func (b *body) UnmarshalJSON(data []byte) error {
	switch {
	// The usual string needs no second pass.
	case data[0] == '"' && bytes.IndexByte(data, '\\') < 0:
		*b = body(data[1 : len(data)-1])
	case data[0] == '"' || data[0] == 'n':
		return json.Unmarshal(data, (*string)(b))
	default:
		*b = body(data)
	}
	return nil
}

// text is read from a string, a number or a boolean.
type text string

func (t *text) UnmarshalJSON(data []byte) error {
	if data[0] == '{' || data[0] == '[' {
		return json.Unmarshal(data, (*string)(t)) // for its error, which names the field
	}
	return (*body)(t).UnmarshalJSON(data)
}

// texts is read from a list, or from one alone.
type texts []text

func (t *texts) UnmarshalJSON(data []byte) error {
	if data[0] == '[' || data[0] == 'n' {
		return json.Unmarshal(data, (*[]text)(t))
	}
	*t = texts{""}
	return (*t)[0].UnmarshalJSON(data)
}

// Why a line that is well formed is not imported.
var (
	errLost     = errors.New("its headers and body were on a damaged page, and are lost; publish it again")
	ErrTooLarge = errors.New("it is too large: with its headers, and those that an import adds, a message must fit the log's max_msg_size, which is 8 KiB under the server's max_payload; raise both")
)
