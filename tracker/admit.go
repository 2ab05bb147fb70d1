package tracker

import (
	"strconv"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// This file is admission: it reads an entry's headers, and decides whether its message is refused.

// Admit reads the next entry of the log, and returns what it asks for. Pass the result to Apply
// before anything else is applied. If the entry is itself a message, packedHeaders holds the
// headers to keep with its body.
//
// Admit does not change the partition, but it may change raw.Header. It decides from the log alone:
// the log time, the state so far, and the settings of the claim in force.
func (p *Partition) Admit(raw *model.RawEntry) (entry model.Entry, packedHeaders string) {
	verdict := p.admitSourced(raw)
	if verdict.ignore {
		return model.Entry{Seq: raw.Seq, Time: raw.Time, Subject: raw.Target, Sourced: verdict.sourced}, ""
	}
	now := time.Unix(0, max(p.now, raw.Time))
	command, refusal := header.ParseAtLevel(p.Level(), raw.Header, raw.BodySize > 0, now, p.config.LoadZone)
	refusal = verdict.overrule(raw.Header, &command, refusal)
	if command.RetryOf != nil && command.RetryOf.Body == 0 {
		command.RetryOf.Body = header.DigestOfBody(raw.Body)
	}

	entry = model.Entry{
		Seq:        raw.Seq,
		Time:       raw.Time,
		Subject:    raw.Target,
		CancelIDs:  command.CancelIDs,
		CancelTags: command.CancelTags,
		Hold:       int64(command.Hold),
		Ask:        command.Ask,
		Sourced:    verdict.sourced,
	}
	if raw.Target == "" {
		// An ID means something only on one subject, so only tags can be cancelled on all of them.
		entry.CancelIDs = nil
		entry.Admin = raw.Admin
		return entry, ""
	}

	if unusable := names.CheckSubject(raw.Target); unusable != nil {
		entry.CancelIDs = nil
		entry.CancelTags = nil
		refusal = unusable
	}
	if refusal == nil && command.Schedules() {
		refusal = p.config.Names.CheckAllowed(raw.Target, p.claim.AllowTargets)
	}
	if refusal == nil && command.RetryOf != nil {
		refusal = p.admitRetry(raw.Target, &command)
	}
	if !p.hasRoomFor(raw.Target, &command) {
		entry.Hold = 0
		if refusal == nil {
			refusal = p.indexLimitRefusal()
		}
	}

	if refusal != nil {
		entry.Fault = model.FaultAt(p.Level(), refusal)
	} else if !command.Due.IsZero() {
		entry.Move = command.Move
		entry.Due = command.Due.UnixNano()
		entry.Zoned = command.Zoned
		entry.Jitter = int64(command.Jitter)
		entry.Keep = command.Keep
		entry.Beside = command.Beside
	}
	if refusal == nil && !command.Schedules() {
		return entry, "" // it only cancels or moves
	}

	setContent(&entry, &command)
	if entry.Imported {
		// With these headers, a retry of the message's dead letter would be taken for a second import.
		header.Remove(raw.Header, header.Import, header.Ask)
	}
	packedHeaders = header.Pack(raw.Header)
	entry.Content.Size = len(packedHeaders) + raw.BodySize
	return entry, packedHeaders
}

// setContent describes the message that an entry carries, whether it is scheduled or refused.
func setContent(entry *model.Entry, command *header.Command) {
	entry.Content = &model.Content{
		ID:      command.ID,
		Tags:    command.Tags,
		Expires: int64(command.Expires),
		Mode:    uint8(command.Mode),
	}
	if command.Imported != nil {
		entry.Imported = true
		entry.Scheduled = command.Imported.Scheduled
		entry.Spared = command.Imported.Spared
		entry.Beside = true
	}
	// A retry that is refused was never an attempt, so its corrected copy must not be taken for a repeat.
	if entry.Fault == nil || entry.Fault.Code == problem.AttemptsExhausted {
		entry.Content.RetryOf = command.RetryOf
	}
	if command.MaxWait > 0 && entry.Fault == nil {
		entry.Content.Debounce = &model.Debounce{MaxWait: int64(command.MaxWait)}
		if command.Imported != nil {
			entry.Content.Debounce.Since = command.Imported.WaitingSince
		}
	}

	recurrence := command.Recurrence
	if recurrence == nil || entry.Fault != nil {
		return
	}
	series := &model.Series{
		Cron:   recurrence.Cron,
		Zone:   recurrence.Zone,
		Missed: recurrence.Missed,
		Jitter: entry.Jitter,
		Tick:   entry.Due,
		Left:   recurrence.Count,
	}
	if !recurrence.Until.IsZero() {
		series.Until = recurrence.Until.UnixNano()
	}
	if command.Imported != nil && command.Imported.Run != 0 {
		// The series continues at the run that it had reached, whose due time already includes jitter.
		series.Tick = command.Imported.Run
		entry.Jitter = 0
	}
	entry.Content.Series = series
}

// hasRoomFor reports whether the index limit admits a command. A full partition still takes cancels,
// moves, and messages that replace a pending message, but it takes no hold.
func (p *Partition) hasRoomFor(subject string, command *header.Command) bool {
	switch {
	case !p.isFull():
		return true
	case command.Hold > 0:
		return false
	case command.Schedules():
		return command.ID != "" && !command.Beside && len(p.appendPendingWithID(nil, subject, command.ID)) > 0
	}
	return true
}

// isFull reports whether the partition has reached its index limit. Cancelled rows keep nothing out,
// because an entry at the limit removes some of them.
func (p *Partition) isFull() bool { return p.isAtIndexLimit() && !p.HasCancelledRows() }

func (p *Partition) isAtIndexLimit() bool { return p.EstimatedBytes() >= p.claim.IndexLimit }

func (p *Partition) indexLimitRefusal() *problem.Error {
	return problem.Refuse(problem.TooManyPending, problem.IndexFull,
		strconv.Itoa(p.config.Partition), strconv.FormatInt(p.claim.IndexLimit, 10))
}
