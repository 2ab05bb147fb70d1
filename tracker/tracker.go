package tracker

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// Tracker is a delay queue that is driven by a log. It keeps IDs and due times. The bodies are the
// caller's to keep, by sequence. It is not safe for concurrent use.
//
// Its zero value is not usable. Create it with [New], and give it each message of the log, in order,
// through ApplyEntry or ApplyRecord. The program that sends the messages repeats these steps:
//
//  1. It waits until NextDue, and calls Due.
//  2. It writes a [Record] that releases those messages, and applies that record when it reads it back.
//  3. It sends the messages in [Effects.Released], which may be fewer.
//  4. It writes a record that settles them.
type Tracker struct {
	partition *Partition
}

// Options configure a Tracker. All the trackers that apply one log must have the same options.
type Options struct {
	// History is how long a message is remembered after it has ended. Zero or less means an hour. The
	// history's memory is bounded too, so under load the oldest messages are forgotten sooner.
	History time.Duration
}

// Entry is a publisher's message in the log. It cancels a message, schedules one, or does both in that
// order.
type Entry struct {
	// Seq is the entry's position in the log. It must be above that of every earlier entry and record,
	// and above zero. It also identifies the message that the entry schedules.
	Seq uint64
	// Time is when the log stored the entry. Every time must lie in the years 1970 to 2149.
	Time time.Time
	// Subject names a queue. Messages are ordered, and IDs are unique, only within one subject.
	Subject string

	// Cancel, if set, is the ID of the message to cancel.
	Cancel string

	// Due, unless it is zero, schedules a message for that time.
	Due time.Time
	// ID names the new message, which replaces any pending message with the same ID. An ID must not
	// begin with #. Every message can also be named by # and its sequence, such as "#42".
	ID string
}

// Record is the sender's message in the log. Its settles apply before its releases.
type Record struct {
	// Seq and Time are as in an Entry.
	Seq  uint64
	Time time.Time
	// Epoch identifies the sender. A sender that starts, or takes over from another, writes a higher
	// epoch than any before it. The messages that were in flight may then have been sent, so they can no
	// longer be cancelled, and are due again. A record with a lower epoch is ignored.
	Epoch uint64

	Settles []Settle
	// Releases are the sequences of the messages to send, in the order in which Due returned them. A
	// message is released only if it is still pending, is due by the log's time, and is first in its
	// subject.
	Releases []uint64
}

// Settle says what came of sending a message that was released. A settle of a message that is not in
// flight is ignored.
type Settle struct {
	Seq     uint64
	Outcome Outcome
}

// Outcome is what came of an attempt to send a message.
type Outcome string

// The outcomes. After Refused or Unsure, the message's subject backs off, and the message is then due
// again, for as many attempts as it takes.
const (
	// Accepted means that the target took the message.
	Accepted Outcome = "accepted"
	// Refused means that the message certainly did not arrive, so it can still be cancelled.
	Refused Outcome = "refused"
	// Unsure means that the message may have arrived, so it can no longer be cancelled.
	Unsure Outcome = "unsure"
)

// Message describes a message that was scheduled.
type Message struct {
	Seq     uint64
	Subject string
	// ID is the ID that the entry gave, or else # and the sequence.
	ID    string
	Due   time.Time
	State State
}

// State says where a message is, or how it ended. Later versions may add states.
type State string

// The states. The last three are final.
const (
	// Pending means that the message waits for its due time, or for its target.
	Pending State = "pending"
	// Releasing means that the message is on its way, or may have arrived.
	Releasing State = "releasing"
	// Delivered means that the target took the message.
	Delivered State = "delivered"
	// Cancelled means that the message was cancelled, and never arrived.
	Cancelled State = "cancelled"
	// Replaced means that a newer message took the ID, and this message never arrived.
	Replaced State = "replaced"
)

// Effects lists what an entry or a record decided.
type Effects struct {
	// Released are the messages that the record's writer must now send, in this order.
	Released []Message
	// Cancels are the cancels that have been decided. A cancel of a message in flight is decided by the
	// record that settles the message, or by the first record of a new epoch.
	Cancels []Cancel
	// Ended are the sequences of the messages that have ended, whose bodies are no longer needed.
	Ended []uint64
}

// Cancel is the final result of a cancel.
type Cancel struct {
	Subject string
	ID      string
	// Seq is the sequence of the message, or zero if there is no such message.
	Seq    uint64
	Result CancelResult
}

// CancelResult says whether a cancel stopped its message.
type CancelResult string

// The results of a cancel.
const (
	// CancelDone means that the message is never delivered.
	CancelDone CancelResult = "cancelled"
	// CancelTooLate means that the message has left, or may have.
	CancelTooLate CancelResult = "too_late"
	// CancelNotFound means that there is no such message, or that it was replaced.
	CancelNotFound CancelResult = "not_found"
)

// ErrNotFound is the error of Get for an ID that names no message, or one that has been forgotten.
var ErrNotFound = errors.New("tracker: message not found")

const (
	// firstYear and lastYear bound every time, so that adding retryForever to it cannot overflow.
	firstYear = 1970
	lastYear  = 2149
	// retryForever keeps messages from being dead-lettered. A Tracker has no dead-letter stream.
	retryForever = int64(100 * 365 * 24 * time.Hour)
)

var (
	modelOutcomes = map[Outcome]model.Outcome{Accepted: model.Accepted, Refused: model.Refused, Unsure: model.Unsure}
	cancelResults = [...]CancelResult{
		model.NotFound: CancelNotFound,
		model.Done:     CancelDone,
		model.TooLate:  CancelTooLate,
	}
)

// New returns a tracker for an empty log.
func New(options Options) *Tracker {
	p := NewPartition(model.TrackerConfig{})
	p.claim.RetryFor = retryForever
	if options.History > 0 {
		p.claim.History = int64(options.History)
	}
	return &Tracker{partition: p}
}

// ApplyEntry applies the next entry of the log. If it returns an error, nothing has changed.
func (t *Tracker) ApplyEntry(e Entry) (Effects, error) {
	if err := t.checkEntry(&e); err != nil {
		return Effects{}, fmt.Errorf("tracker: entry %d: %w", e.Seq, err)
	}
	entry := model.Entry{Seq: e.Seq, Time: e.Time.UnixNano(), Subject: e.Subject}
	if e.Cancel != "" {
		entry.CancelIDs = []string{e.Cancel}
	}
	if !e.Due.IsZero() {
		entry.Due = e.Due.UnixNano()
		entry.Content = &model.Content{ID: e.ID}
	}
	return publicEffects(t.partition.Apply(&entry)), nil
}

func (t *Tracker) checkEntry(e *Entry) error {
	if err := t.checkPosition(e.Seq, e.Time); err != nil {
		return err
	}
	switch {
	case e.Subject == "":
		return errors.New("the subject is empty")
	case strings.HasPrefix(e.ID, model.DefaultIDPrefix):
		return fmt.Errorf("the ID %q begins with #, which is reserved for sequences", e.ID)
	case !e.Due.IsZero():
		return checkTime("Due", e.Due)
	case e.ID != "" || e.Cancel == "":
		return errors.New("there is no due time; set Due to schedule a message, or set only Cancel")
	}
	return nil
}

func (t *Tracker) checkPosition(seq uint64, stored time.Time) error {
	if last := t.partition.Applied(); seq <= last {
		return fmt.Errorf("the sequence must be above %d; apply the log in order, and each message once", last)
	}
	return checkTime("Time", stored)
}

func checkTime(field string, at time.Time) error {
	if year := at.UTC().Year(); year < firstYear || year > lastYear {
		return fmt.Errorf("%s is in the year %d; use a time from %d to %d", field, year, firstYear, lastYear)
	}
	return nil
}

// ApplyRecord applies the next record of the log. If it returns an error, nothing has changed.
func (t *Tracker) ApplyRecord(r Record) (Effects, error) {
	if err := t.checkPosition(r.Seq, r.Time); err != nil {
		return Effects{}, fmt.Errorf("tracker: record %d: %w", r.Seq, err)
	}
	// Every record carries a claim, which counts only if its epoch is new. There are no blocks to check,
	// so the barrier holds nothing back.
	claim, _, _ := t.partition.Owner()
	record := model.Record{Epoch: r.Epoch, Claim: &claim, Barrier: model.Never}
	for _, settle := range r.Settles {
		outcome, known := modelOutcomes[settle.Outcome]
		if !known {
			return Effects{}, fmt.Errorf("tracker: record %d: message %d has the outcome %q; "+
				"use Accepted, Refused or Unsure", r.Seq, settle.Seq, settle.Outcome)
		}
		if t.partition.inFlight[settle.Seq] != nil {
			record.Settles = append(record.Settles, model.Settle{Seq: settle.Seq, Outcome: outcome})
		}
	}
	for _, seq := range r.Releases {
		record.Releases = append(record.Releases, model.Release{Seq: seq, Verdict: model.Send})
	}
	return publicEffects(t.partition.ApplyRecord(r.Seq, r.Time.UnixNano(), &record)), nil
}

// NextDue returns the time from which Due has something to return. ok is false if there is no such
// time until another entry or record has been applied.
func (t *Tracker) NextDue() (at time.Time, ok bool) {
	next := t.partition.NextReady(model.QueueFilter{})
	if next == model.Never {
		return time.Time{}, false
	}
	return time.Unix(0, next).UTC(), true
}

// Due returns up to limit messages that can be released at now, shared fairly among the subjects. One
// subject's messages are in order of due time, and then of sequence. Due changes nothing, so it returns
// the same messages until a record releases them.
//
// At most 6,144 of one subject's messages can be in flight, and fewer after its target has refused one.
// Due and NextDue leave out the rest until a record settles some.
func (t *Tracker) Due(now time.Time, limit int) []Message {
	if limit <= 0 {
		return nil
	}
	// Unlike UnixNano, Sub stays in range for any time.
	nanos := int64(now.Sub(time.Unix(0, 0)))
	var due []Message
	for _, batch := range t.partition.DueBatches(nanos, limit, math.MaxInt, model.QueueFilter{}) {
		for i := range batch.Messages {
			message := publicMessage(&batch.Messages[i])
			if batch.Messages[i].MaybeSent {
				message.State = Releasing
			}
			due = append(due, message)
		}
	}
	return due
}

// Get returns the newest message with an ID, whether it is pending or has ended. If there is none, the
// error is [ErrNotFound].
func (t *Tracker) Get(subject, id string) (Message, error) {
	message, found := t.partition.Get(subject, id)
	if !found {
		return Message{}, ErrNotFound
	}
	return publicMessage(&message), nil
}

func publicMessage(m *model.Message) Message {
	return Message{
		Seq:     m.Seq,
		Subject: m.Subject,
		ID:      m.Name(),
		Due:     time.Unix(0, m.Due).UTC(),
		State:   State(m.State.String()),
	}
}

// publicEffects copies the effects, so that the caller may keep them.
func publicEffects(from *model.Effects) Effects {
	var effects Effects
	for i := range from.Released {
		message := publicMessage(&from.Released[i])
		message.State = Releasing
		effects.Released = append(effects.Released, message)
	}
	for _, cancel := range from.Cancels {
		effects.Cancels = append(effects.Cancels, Cancel{
			Subject: cancel.Subject,
			ID:      cancel.ID,
			Seq:     cancel.Seq,
			Result:  cancelResults[cancel.Result],
		})
	}
	for _, gone := range from.Gone {
		effects.Ended = append(effects.Ended, gone.Seq)
	}
	return effects
}
