package tracker

import (
	"slices"
	"strconv"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// This file has the rules for retries. A retry has the ID of the delivery that failed, but that ID may be in use:
// by a newer message, or by the retry of a message from another subject. So a retry waits beside whatever has its
// ID, and a cancel, a move or a replacement of the ID applies to all of them.
//
// A consumer that crashes before it has acknowledged a delivery stores the same retry again. The repeat is
// recognized by its header.Failure, among the pending retries and in the history, and changes nothing.

// maxRetriesPerID limits the pending retries with one subject and ID, since each new retry is compared with them.
const maxRetriesPerID = 256

// pendingRetries returns the pending retries that have an ID, in order of sequence. Some may have given it up.
func (p *Partition) pendingRetries(subject, id string) []*liveRow {
	return p.retriesUnder(subject, id, false)
}

// retriesOfRuns returns the pending retries of a series' runs, in order of sequence.
func (p *Partition) retriesOfRuns(subject, seriesID string) []*liveRow {
	return slices.DeleteFunc(p.retriesUnder(subject, seriesID, true), isSuperseded)
}

func isSuperseded(row *liveRow) bool { return row.Superseded }

func (p *Partition) retriesUnder(subject, name string, isSeries bool) []*liveRow {
	if !p.lookup.HasRetries() || name == "" {
		return nil
	}
	q := p.queues.Find(subject)
	if q == nil {
		return nil
	}
	var found []*liveRow
	for _, seq := range p.lookup.RetryCandidates(q.ID(), name, isSeries) {
		row := p.load(seq)
		matches := row.ID == name
		if isSeries {
			matches = row.RetriedSeries() == name
		}
		if matches && !p.removeIfCancelled(seq) {
			found = append(found, row)
		}
	}
	return found
}

// hasRoomForRetry reports whether an ID can take another pending retry.
func (p *Partition) hasRoomForRetry(subject, id string, failure *header.Failure) bool {
	retries := slices.DeleteFunc(p.pendingRetries(subject, id), func(row *liveRow) bool {
		return row.leaving() || p.isCancelledSeq(row.Seq) || row.RetryOf.SameAs(*failure)
	})
	return len(retries) < maxRetriesPerID
}

// admitRetry returns the reason that a retry with no mistake in it becomes a dead letter, or nil.
func (p *Partition) admitRetry(subject string, command *header.Command) *problem.Error {
	if exhausted := command.Exhausted(); exhausted != nil {
		return exhausted
	}
	if !p.hasRoomForRetry(subject, command.ID, command.RetryOf) {
		return problem.Refuse(problem.TooManyPending, problem.TooManyRetries, command.ID, strconv.Itoa(maxRetriesPerID))
	}
	return nil
}

// isRepeatedRetry reports whether a new message is a retry that has been stored before.
func (p *Partition) isRepeatedRetry(retry *liveRow) bool {
	if retry.RetryOf == nil || retry.ID == "" {
		return false
	}
	failure := *retry.RetryOf
	named := p.pendingRetries(retry.Subject, retry.ID)
	var laterSeq uint64 // that of the newest pending retry that can be a later attempt
	for _, row := range named {
		if row.RetryOf.SameAs(failure) {
			return true
		}
		if failure.Precedes(*row.RetryOf) {
			laterSeq = row.Seq
		}
	}
	// If an attempt with the same ID and body is pending, nothing is lost, even if this is another message.
	if isOfAnyMessage(failure) {
		return laterSeq != 0
	}

	if earlier := p.history.FindRetry(retry.Subject, retry.ID, failure); earlier != nil {
		isCertain := failure.Digest != 0 && failure.Digest == earlier.RetryOf.Digest
		return isCertain || earlier.Seq > p.lastSentThatFits(retry, named)
	}
	if laterSeq == 0 || p.history.Reaches(failure.Due, p.now-p.claim.History, p.claim.HistoryLimit) {
		return false
	}
	// The history may have forgotten the first copy. A later attempt shows that there was one.
	return laterSeq > p.lastSentThatFits(retry, named)
}

// retryNeedsHistory reports whether isRepeatedRetry could depend on the part of the history that is missing. It does
// so only for what looks like a repeat.
func (p *Partition) retryNeedsHistory(entry *model.Entry) bool {
	id, failure := entry.Content.ID, *entry.Content.RetryOf
	if id == "" || isOfAnyMessage(failure) {
		return false
	}
	// A cancelled retry goes into the history before the entry's own message is looked at.
	cancels := len(entry.CancelIDs)+len(entry.CancelTags) > 0
	looksRepeated := false
	for _, row := range p.pendingRetries(entry.Subject, id) {
		isSame := row.RetryOf.SameAs(failure)
		if isSame && !cancels && !p.isCancelledSeq(row.Seq) {
			return false
		}
		looksRepeated = looksRepeated || isSame || failure.Precedes(*row.RetryOf)
	}
	return looksRepeated || p.history.MayHaveRetry(entry.Subject, id, failure)
}

// isOfAnyMessage reports whether nothing tells a failure from that of the next message with the same ID and body.
func isOfAnyMessage(failure header.Failure) bool { return failure.Attempt == 1 && failure.Due == 0 }

// lastSentThatFits returns the sequence of the newest message that a retry can follow, or zero. An ID can be used
// again, and a retry need not say which use it means. If a message that fits has been sent since an earlier retry
// was stored, then that message is meant.
func (p *Partition) lastSentThatFits(retry *liveRow, pendingRetries []*liveRow) (seq uint64) {
	consider := func(m model.Message) {
		if fitsFailure(&m, *retry.RetryOf) {
			seq = max(seq, m.Seq)
		}
	}
	for _, row := range pendingRetries {
		consider(row.view())
	}
	if row := p.pendingByID(retry.Subject, retry.ID); row != nil {
		consider(row.view())
	}
	if last := p.findEnded(retry.Subject, retry.ID); last != nil {
		consider(last.Message())
	}
	return seq
}

// fitsFailure reports whether a message has left, with the attempt and the due time of a delivery that failed.
func fitsFailure(m *model.Message, failure header.Failure) bool {
	hasLeft := m.State == model.Releasing || m.State == model.Delivered || m.MaybeSent
	sameDue := failure.Due == 0 || failure.Due == m.FirstDue()
	return hasLeft && sameDue && m.Series == nil && m.Attempt() == failure.Attempt
}

// takeIDFromFailed deals with a consumer that is quicker than the settle of its delivery. The message that failed
// gives up its ID, so that a cancel answers for the retry. It returns the other messages with the ID.
func (p *Partition) takeIDFromFailed(retry *liveRow, named []*liveRow) []*liveRow {
	failure := *retry.RetryOf
	i := slices.IndexFunc(named, func(row *liveRow) bool {
		view := row.view()
		sameDigest := failure.Digest == 0 || failure.Digest == header.DigestOf(view.MsgID(p.config.Names.Name))
		return sameDigest && fitsFailure(&view, failure)
	})
	// Without a due time, a newer message could fit too.
	if i < 0 || failure.Due == 0 {
		return named
	}
	p.replace(named[i])
	return slices.Delete(named, i, i+1)
}

// knownRetry is KnownState for an imported retry.
func (p *Partition) knownRetry(imported *model.Message, scheduled int64) model.State {
	for _, row := range p.pendingRetries(imported.Subject, imported.ID) {
		if row.RetryOf.SameAs(*imported.RetryOf) {
			return p.stateOfPending(row)
		}
	}
	final := p.history.FindRetry(imported.Subject, imported.ID, *imported.RetryOf)

	// A retry with a default ID has another ID in an export, which may be of this very log.
	if seq, stored, isPortable := model.ParsePortableID(imported.ID); isPortable && final == nil {
		if row := p.pendingBySeq(imported.Subject, seq); row != nil && row.Stored == stored {
			return p.stateOfPending(row)
		}
		final = p.history.Find(imported.Subject, model.DefaultID(seq))
	}
	if final == nil || final.RetryOf == nil || !final.RetryOf.SameAs(*imported.RetryOf) || final.At < scheduled {
		return 0
	}
	return final.State
}

// mayFollow reports whether a retry can be a later attempt of a message with the given due time.
func mayFollow(failure *header.Failure, due int64) bool {
	return failure.Due == 0 || due <= failure.Due
}
