// Package deadletter wraps a message for the dead-letter stream, and unwraps it whole.
// It does no I/O.
package deadletter

import (
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	// Past these, headers travel in the body: rewritten, they might not fit in the log's headroom
	// or in a stream's 64 KiB.
	maxHeaderGrowth = 1 << 10
	maxHeaderBytes  = 56 << 10
	// invalidTarget stands in the subject for a target that cannot.
	invalidTarget = "_invalid"
)

// Letter is a dead letter as the publisher sent it, and why it is dead.
type Letter struct {
	Target string
	Header nats.Header
	Body   []byte
	Code   string
	Error  string
}

// Wrap makes the message that stores a dead letter. packed is the headers as header.Pack wrote them.
func Wrap(d names.Deployment, target, packed string, body []byte, cause problem.Error) *nats.Msg {
	msg := &nats.Msg{Subject: d.Dead(target), Header: nats.Header{}, Data: body}
	growth, publishable := 0, true
	for name, value := range header.Unpack(packed) {
		if header.IsError(name) {
			continue // left from an earlier death
		}
		publishable = publishable && header.IsPublishable(name)
		growth += len(" \r")
		if header.IsBrokers(name) {
			name, growth = header.OriginalPrefix+name, growth+len(header.OriginalPrefix)
		}
		msg.Header.Add(name, value)
	}
	if !publishable || growth > maxHeaderGrowth || len(packed) > maxHeaderBytes {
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

// Unwrap undoes Wrap.
func Unwrap(d names.Deployment, subject string, h nats.Header, data []byte) Letter {
	letter := Letter{
		Target: strings.TrimPrefix(subject, d.Dead("")), Header: nats.Header{}, Body: data,
		Code: h.Get(header.ErrorCode), Error: h.Get(header.Error),
	}
	if target := h.Get(header.Target); target != "" {
		letter.Target = target
	}
	if size, err := strconv.Atoi(h.Get(header.Packed)); err == nil && size >= 0 && size <= len(data) {
		letter.Body = data[size:]
		for name, value := range header.Unpack(string(data[:size])) {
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
