package deadletter

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Repair is what an operator changes in a dead letter when retrying it.
type Repair struct {
	// Headers replace the letter's headers of the same names. An empty value removes the header.
	Headers nats.Header
	// Target, if given, replaces the subject that the message is delivered to.
	Target string
}

// RetryMsg builds the message that schedules the letter again. The message's subject is the
// target, without the deployment's prefix. The arguments seq and stored say where and when the
// dead-letter stream stored the letter.
func (l Letter) RetryMsg(repair Repair, seq uint64, stored time.Time) (*nats.Msg, error) {
	if err := l.checkRetryable(repair); err != nil {
		return nil, err
	}
	h := maps.Clone(l.Header)
	maps.DeleteFunc(h, func(name string, _ []string) bool { return header.IsBrokers(name) })
	// Any cancels that the message carried have been applied already, and must not be repeated.
	header.Remove(h, header.Cancel, header.CancelTag, header.Hold, header.Ask, header.Due, header.MissingID)

	hasNewDue := header.Get(repair.Headers, header.In) != "" || header.Get(repair.Headers, header.At) != ""
	if hasNewDue || l.wasDue() {
		restartAttempts(h)
	}
	switch {
	case hasNewDue:
		header.Remove(h, header.In, header.At, header.MaxWait)
	case l.wasDue():
		header.Remove(h, header.In, header.At, header.Jitter)
		if header.Get(repair.Headers, header.Retry) == "" {
			h.Set(header.In, "0s")
		}
	}
	for name, values := range repair.Headers {
		header.Remove(h, name)
		if len(values) > 0 && values[0] != "" {
			h[name] = values
		}
	}
	if !hasNewDue && !l.wasDue() {
		fixDelay(h, cmp.Or(l.Published, stored))
	}
	if err := checkRepair(h, repair, stored); err != nil {
		return nil, err
	}
	// If the letter is not removed and is retried a second time, the log drops the duplicate.
	header.Remove(h, header.MsgID)
	h.Set(header.MsgID, fmt.Sprintf("retry-%d-%d", seq, stored.UnixNano()))
	l.finishAttempts(h, stored)

	target := cmp.Or(header.Trim(repair.Target), l.Target)
	return &nats.Msg{Subject: target, Header: h, Data: l.Body}, nil
}

// checkRepair refuses a repair whose headers would not do what the operator means. It removes an ID that is
// ignored, if that is the letter's own, as it is in a delivery that was published again.
func checkRepair(h nats.Header, repair Repair, now time.Time) error {
	// Other mistakes in the headers are reported when the message is scheduled.
	command, _ := header.Parse(h, true, now)
	if refusal := header.CheckIDNotIgnored(h, &command); refusal != nil {
		if header.Has(repair.Headers, header.ID) {
			return refusal
		}
		header.Remove(h, header.ID)
	}
	if refusal := header.CheckNotForLog(h); refusal != nil {
		return refusal
	}
	return nil
}

// fixDelay replaces Delayer-In with the time that it meant when the message was published. Otherwise the
// delay would begin again. A delay that is wrong stays, so that the retry is refused for it.
func fixDelay(h nats.Header, published time.Time) {
	var values []string
	for name, given := range h {
		if strings.EqualFold(name, header.In) {
			values = append(values, given...)
		}
	}
	command, refusal := header.Parse(nats.Header{header.In: values}, true, published)
	if refusal != nil || header.Has(h, header.At) {
		return
	}
	header.Remove(h, header.In)
	h.Set(header.At, command.Due.UTC().Format(time.RFC3339Nano))
}

// CheckNotExpired returns an error if the message of a retry would expire as soon as it is scheduled.
// The letter would then be gone, and nothing delivered.
func CheckNotExpired(h nats.Header, now time.Time) error {
	// Other mistakes in the headers are reported when the message is scheduled.
	command, _ := header.Parse(h, true, now)
	if command.Expires == 0 || command.Due.IsZero() || now.Before(command.Due.Add(command.Expires)) {
		return nil
	}
	return problem.New(problem.Conflict,
		"it was due at %s, and its %s of %s has run out, so it would expire at once; "+
			"give it a new due time, such as --in 0s, or purge it",
		command.Due.UTC().Format(time.RFC3339), header.Expires, command.Expires)
}

// wasDue reports whether the letter has a code that a message gets during or after its delivery. The retry
// of such a letter is due at once.
func (l Letter) wasDue() bool {
	switch l.Code {
	case problem.Undeliverable, problem.ProcessorFailed, problem.ProcessorDropped, problem.TooLarge,
		problem.AttemptsExhausted:
		return true
	}
	return false
}

// CheckSameID returns an error if a message with the retried letter's ID is pending. Without the
// check, an old letter could silently replace a newer message, or be dropped in its favour. A
// repair that sets Delayer-If-Exists says which of the two is meant, and always passes.
//
// The function pendingDue returns the due time of the pending message, or zero if there is none.
func (r Repair) CheckSameID(id string, pendingDue func() (time.Time, error)) error {
	if id == "" || header.Has(r.Headers, header.IfExists) {
		return nil
	}
	due, err := pendingDue()
	if err != nil {
		return fmt.Errorf("it has an ID, and might replace a pending message (%w); add -H %s:replace to retry it anyway",
			err, header.IfExists)
	}
	if !due.IsZero() {
		return fmt.Errorf("it would replace the pending message %s, due %s; "+
			"add -H %s:replace if that is meant, or give it another ID with -H %s:NEW",
			problem.Quote(id), due.Format(time.RFC3339), header.IfExists, header.ID)
	}
	return nil
}

// checkRetryable refuses a letter whose retry would deliver something that nobody has scheduled.
func (l Letter) checkRetryable(repair Repair) error {
	switch {
	case l.Code == problem.PageLost, l.BodyDropped:
		return errors.New("its body is lost, and a retry would deliver it empty; " +
			"publish the message again, and purge this letter")
	case header.Has(l.Header, header.FailedCancel):
		return errors.New("it came from a source that cancels, and a retry would deliver it instead; " +
			`run "delayer cancel" with the ID that it meant, and purge this letter`)
	case header.Has(l.Header, header.MissingID) && l.Code == problem.BadID && header.Get(repair.Headers, header.ID) == "":
		return errors.New("its source found no ID in it, so no cancel could reach it; retry it with -H Delayer-Id:ID")
	case l.Code == problem.TooLarge && header.Has(l.Header, header.LeftIn):
		return errors.New("its body was too large to copy from its source, and a retry would deliver it empty; " +
			"schedule a smaller message, and purge this letter")
	}
	return nil
}
