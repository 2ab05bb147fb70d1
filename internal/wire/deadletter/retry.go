package deadletter

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Repair is what a retry changes. A header whose value is empty is removed.
type Repair struct {
	Headers nats.Header
	Target  string
}

// Again returns the message that retries the letter, which the dead-letter stream stored at a sequence and a time.
func (l Letter) Again(fix Repair, seq uint64, stored time.Time) (*nats.Msg, error) {
	if l.Code == problem.PageLost {
		return nil, errors.New("its body is lost, and a retry would deliver it empty; publish the message again, and purge this letter")
	}
	h := maps.Clone(l.Header)
	maps.DeleteFunc(h, func(name string, _ []string) bool { return header.IsBrokers(name) })
	header.Remove(h, header.Cancel, header.CancelTag, header.Hold, header.Ask, header.Due)

	wasDue := l.Code == problem.Undeliverable || l.Code == problem.ProcessorFailed || l.Code == problem.TooLarge
	if timed := header.Has(fix.Headers, header.In) || header.Has(fix.Headers, header.At); timed || wasDue {
		if header.Remove(h, header.In, header.At); !timed {
			header.Remove(h, header.Jitter)
			h.Set(header.In, "0s")
		}
	}
	for name, values := range fix.Headers {
		if header.Remove(h, name); len(values) > 0 && values[0] != "" {
			h[name] = values
		}
	}
	// If the letter is not removed and is retried again, the log drops the repeat.
	header.Remove(h, header.MsgID)
	h.Set(header.MsgID, fmt.Sprintf("retry-%d-%d", seq, stored.UnixNano()))
	return &nats.Msg{Subject: cmp.Or(header.Trim(fix.Target), l.Target), Header: h, Data: l.Body}, nil
}

// CheckNamesake keeps an old letter from silently taking the place of a newer message of its ID, or giving way to it,
// unless the repair says which is meant. pending looks for that message, and returns its due time or zero.
func (fix Repair) CheckNamesake(id string, pending func() (due time.Time, _ error)) error {
	if id == "" || header.Has(fix.Headers, header.IfExists) {
		return nil
	}
	switch due, err := pending(); {
	case err != nil:
		return fmt.Errorf("it has an ID, and might replace a pending message (%w); add -H %s:replace to retry it anyway", err, header.IfExists)
	case !due.IsZero():
		return fmt.Errorf("it would replace the pending message %s, due %s; add -H %s:replace if that is meant, or give it another ID with -H %s:NEW",
			problem.Quote(id), due.Format(time.RFC3339), header.IfExists, header.ID)
	}
	return nil
}
