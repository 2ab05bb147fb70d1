// Package deadletter converts between a publisher's message and the form in which the dead-letter
// stream stores it. The conversion loses nothing, so a dead letter can be retried as it was sent.
// The package does no I/O; package deadstore reads and changes the stream.
package deadletter

import (
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Headers that exceed one of these limits are stored at the front of the body instead.
const (
	// maxHeaderGrowth is how many bytes the headers may grow when they are written again. The dead
	// letter must still fit in the room that the log leaves below the server's max_payload.
	maxHeaderGrowth = 1 << 10
	// maxHeaderBytes keeps the headers below the 64 KiB that a stream accepts.
	maxHeaderBytes = 56 << 10
)

// invalidTarget replaces the target in a dead letter's subject if the target is not a valid subject.
const invalidTarget = "_invalid"

// Letter is a message as its publisher sent it, and the reason that it became a dead letter.
type Letter struct {
	Target string
	Header nats.Header
	Body   []byte
	Code   string
	Error  string
	// Published is when the log stored the message. It is zero if that is not known.
	Published time.Time
	// BodyDropped is true if the letter was stored without its body.
	BodyDropped bool
}

// Wrap builds the message that stores a dead letter. The argument packed holds the original
// headers, as header.Pack writes them.
func Wrap(d names.Deployment, target, packed string, body []byte, cause problem.Error) *nats.Msg {
	msg := &nats.Msg{Subject: d.Dead(target), Data: body}
	if headers, ok := storableHeaders(packed); ok {
		msg.Header = headers
	} else {
		msg.Header = nats.Header{header.Packed: {strconv.Itoa(len(packed))}}
		msg.Data = append([]byte(packed), body...)
	}
	if names.CheckSubject(target) != nil {
		msg.Subject = d.Dead(invalidTarget)
		msg.Header.Set(header.Target, target)
	}
	msg.Header.Set(header.ErrorCode, cause.Code)
	msg.Header.Set(header.Error, cause.Text)
	return msg
}

// DropBody takes the body off a message that Wrap has built from that body, for a stream that is too small
// for the whole letter.
func DropBody(msg *nats.Msg, body []byte) {
	size := strconv.Itoa(len(body))
	msg.Data = msg.Data[:len(msg.Data)-len(body)]
	msg.Header.Set(header.Dropped, size)
	msg.Header.Set(header.Error, msg.Header.Get(header.Error)+
		"; its body of "+size+" bytes was dropped, because it exceeds the max_bytes of the dead-letter stream")
}

// storableHeaders unpacks the original headers, and renames those that the server would act on. It
// reports false if the result is too large, or has a name that nats.go refuses to publish.
func storableHeaders(packed string) (nats.Header, bool) {
	headers := nats.Header{}
	growth := 0
	for name, value := range header.Unpack(packed) {
		if header.IsError(name) {
			continue // The message has been a dead letter before, and this is the old reason.
		}
		if !header.IsPublishable(name) {
			return nil, false
		}
		growth += len(" \r") // The wire format has these two bytes more than a packed line.
		if header.IsBrokers(name) {
			name = header.OriginalPrefix + name
			growth += len(header.OriginalPrefix)
		}
		headers.Add(name, value)
	}
	return headers, growth <= maxHeaderGrowth && len(packed) <= maxHeaderBytes
}

// publishedAt reads the time at which the log stored a message from the Nats-Msg-Id of its dead letter,
// which begins <name>-<sequence>-<Unix nanoseconds in base 36>. It returns zero for any other text.
func publishedAt(d names.Deployment, msgID string) time.Time {
	rest, hasName := strings.CutPrefix(msgID, d.Name+"-")
	parts := strings.Split(rest, "-")
	if !hasName || len(parts) < 2 {
		return time.Time{}
	}
	nanos, err := strconv.ParseInt(parts[1], 36, 64)
	if err != nil {
		return time.Time{}
	}
	return time.Unix(0, nanos)
}

// Unwrap recovers the letter from a message that Wrap built.
func Unwrap(d names.Deployment, subject string, h nats.Header, data []byte) Letter {
	letter := Letter{
		Target: strings.TrimPrefix(subject, d.Dead("")),
		Header: nats.Header{},
		Body:   data,
		Code:   h.Get(header.ErrorCode),
		Error:  h.Get(header.Error),

		Published:   publishedAt(d, h.Get(header.MsgID)),
		BodyDropped: h.Get(header.Dropped) != "",
	}
	if target := h.Get(header.Target); target != "" {
		letter.Target = target
	}
	packedSize, err := strconv.Atoi(h.Get(header.Packed))
	if err == nil && packedSize >= 0 && packedSize <= len(data) {
		letter.Body = data[packedSize:]
		for name, value := range header.Unpack(string(data[:packedSize])) {
			letter.Header.Add(name, value)
		}
	}
	for name, values := range h {
		if original, renamed := strings.CutPrefix(name, header.OriginalPrefix); renamed {
			letter.Header[original] = values
		} else if !header.IsError(name) && !header.IsBrokers(name) {
			letter.Header[name] = values
		}
	}
	return letter
}
