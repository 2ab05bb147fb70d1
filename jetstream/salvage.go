package jetstream

import (
	"context"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wait"
)

// brokenLine names a line that is no header. No header may have this name, so the message is refused.
const brokenLine = "(a line with no colon)"

// lostHeaders reports whether nats.go has dropped a message's headers, as it does with all of them
// if one line has no colon. A line feed in a value is enough for that.
func lostHeaders(m follow.Message) bool {
	return m.Header == nil && m.Size() > len(m.Subject)+len(m.Reply)+len(m.Data)
}

// salvageHeaders reads them again as bytes, so that a cancel among them applies and the dead letter
// is whole. It tries until the context ends: every instance must see the same.
func (l *Log) salvageHeaders(ctx context.Context, seq uint64) nats.Header {
	for backoff := (wait.Backoff{Min: 10 * time.Millisecond, Max: time.Second}); ; {
		getCtx, stop := context.WithTimeout(ctx, appendTimeout)
		stored, err := follow.Get(getCtx, l.js, l.Name(), follow.Which{Seq: seq})
		stop()
		if err == nil {
			return parseLeniently(string(stored.Headers))
		}
		if !backoff.Sleep(ctx) {
			return nil
		}
	}
}

func parseLeniently(block string) nats.Header {
	h := nats.Header{}
	for line := range strings.Lines(block) {
		line = strings.TrimRight(line, "\r\n")
		if name, value, isHeader := strings.Cut(line, ":"); isHeader {
			h.Add(name, strings.TrimLeft(value, " \t"))
		} else if line != "" && line != "NATS/1.0" {
			h.Add(brokenLine, line)
		}
	}
	return h
}
