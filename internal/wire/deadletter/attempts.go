package deadletter

import (
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// restartAttempts makes the headers of a letter that was a retry those of a first attempt.
func restartAttempts(h nats.Header) {
	header.Remove(h, header.Retry, header.Attempt, header.MaxAttempts, header.Reason)
}

// finishAttempts completes the headers that schedule a letter again. If they ask for a retry, it must be recognized
// exactly if it repeats another. stored is when the letter was stored.
func (l Letter) finishAttempts(h nats.Header, stored time.Time) {
	if !header.Has(h, header.Retry) {
		header.Remove(h, header.Attempt)
		return
	}
	// A retry that was refused still follows its delivery. Any other follows only the letter.
	due, deliveryID := stored.UTC().Format(time.RFC3339Nano), ""
	if header.Has(l.Header, header.Retry) && !l.wasDue() {
		due = header.Get(l.Header, header.Due)
		deliveryID, _, _ = strings.Cut(header.Get(l.Header, header.MsgID), header.RetrySuffix)
	}
	if _, err := time.Parse(time.RFC3339Nano, due); err == nil && !header.Has(h, header.Due) {
		h.Set(header.Due, due)
	}
	h.Set(header.MsgID, deliveryID+header.RetrySuffix+"-"+h.Get(header.MsgID))
}
