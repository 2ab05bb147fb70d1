package sourcing_test

import (
	"cmp"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// origin is a user's stream, through all the streams that have its name.
type origin struct {
	*world
	name     string
	subjects []string
	// identity is empty while there is no such stream.
	identity string
	created  int64
	skew     time.Duration
	backup
	backups   []backup
	restores  int
	downUntil time.Duration
	// knownIdentity is the identity in the ledger.
	knownIdentity string
}

// backup is what an origin holds. Its list is only ever appended to, or replaced.
type backup struct {
	kept     []*message
	lastSeq  uint64
	lastTime int64
}

func (w *world) origin(name string) *origin {
	return w.origins[slices.IndexFunc(w.origins, func(o *origin) bool { return o.name == name })]
}

func (o *origin) create(content backup) {
	o.identity = o.newName("identity")
	o.skew = o.upTo(2*o.conditions.skew+1) - o.conditions.skew - 1
	o.created = o.clock().Add(o.skew).UnixNano()
	o.backup = content
	o.kept = slices.Clone(o.kept)
	o.note("%s is created as %s, with sequences up to %d", o.name, o.identity, o.lastSeq)
}

// replace deletes the stream, and creates it again a little later with the given content.
func (o *origin) replace(content backup) {
	if o.identity == "" {
		return
	}
	o.note("%s is deleted", o.name)
	o.remove(func(*message) bool { return true })
	o.identity = ""
	o.after(2*o.conditions.skew+o.faultLength(), func() { o.create(content) })
}

// canRestore allows three restores, which is enough to go back to an older backup and then forward again. The
// ledger remembers only what the last restore has cut off.
func (o *origin) canRestore() bool { return o.identity == o.knownIdentity && o.restores < 3 }

// restore takes a backup, and then restores it or an earlier one.
func (o *origin) restore() {
	o.backups = append(o.backups, o.backup)
	o.restores++
	content := pick(o.world, o.backups...)
	for _, m := range content.kept {
		// A source that was added while the message was away may find it new.
		m.allowed = m.allowed || !slices.Contains(o.kept, m)
	}
	o.replace(content)
}

// forgetBackupsIfUnknown is for a stream that loses messages before a keeper has seen it. Nothing could tell
// later how an earlier backup is related to it.
func (o *origin) forgetBackupsIfUnknown() {
	if o.identity != o.knownIdentity {
		o.backups = nil
	}
}

func (o *origin) canLosePower() bool { return o.downUntil == 0 && len(o.kept) >= 6 }

// losePower stops the only server for a few seconds. The origin loses its newest messages, and the log does not.
func (o *origin) losePower() {
	last := o.kept[len(o.kept)-pick(o.world, 2, 3, 6)]
	o.note("%s loses what follows #%d", o.name, last.Seq)
	o.remove(func(m *message) bool { return m.Seq > last.Seq })
	o.lastSeq = last.Seq
	o.lastTime = last.Time
	o.downUntil = o.now + longestFault/2 + o.upTo(longestFault/2)
	for _, c := range o.log.copiers {
		c.stalledUntil = o.downUntil
		c.restart()
	}
}

func (o *origin) store(m *message) {
	o.lastSeq++
	o.lastTime = o.clock().Add(o.skew).UnixNano()
	m.Seq = o.lastSeq
	m.Time = o.lastTime
	o.kept = append(o.kept, m)
	o.note("%v is published", m)
}

// purge removes all messages, or all but the newest few.
func (o *origin) purge() {
	keep := pick[uint64](o.world, 0, 0, 3)
	o.note("%s is purged, but for %d of %d", o.name, keep, o.lastSeq)
	o.remove(func(m *message) bool { return m.Seq+keep <= o.lastSeq })
}

func (o *origin) deleteOne() {
	seq := o.lastSeq - pick[uint64](o.world, 0, 1, 2, 5)
	o.note("%s #%d is deleted", o.name, seq)
	o.remove(func(m *message) bool { return m.Seq == seq })
}

func (o *origin) remove(isRemoved func(*message) bool) {
	o.forgetBackupsIfUnknown()
	var kept []*message
	for _, m := range o.kept {
		if isRemoved(m) {
			m.onRemoved()
		} else {
			kept = append(kept, m)
		}
	}
	o.kept = kept
}

func (o *origin) state() streams.Origin {
	state := streams.Origin{
		Identity: o.identity,
		Created:  o.created,
		Server:   o.conditions.server,
		Subjects: o.subjects,
		FirstSeq: o.lastSeq + 1,
		LastSeq:  o.lastSeq,
		LastTime: o.lastTime,
	}
	if len(o.kept) > 0 {
		state.FirstSeq = o.kept[0].Seq
		state.FirstTime = o.kept[0].Time
		state.HasHoles = o.lastSeq-state.FirstSeq >= uint64(len(o.kept))
	}
	return state
}

// from returns the messages whose sequence is at least seq.
func (o *origin) from(seq uint64) []*message {
	i, _ := slices.BinarySearchFunc(o.kept, seq, func(m *message, seq uint64) int { return cmp.Compare(m.Seq, seq) })
	return o.kept[i:]
}

func (o *origin) find(query follow.Query) streams.OriginMessage {
	for _, m := range o.from(query.Seq) {
		isNext := query.NextOn != "" && names.Match(query.NextOn, m.Subject) && !time.Unix(0, m.Time).Before(query.From)
		if isNext || query.NextOn == "" && m.Seq == query.Seq {
			return m.OriginMessage
		}
	}
	return streams.OriginMessage{}
}

// list stops after limit messages, as a real listing does when it runs out of time.
func (o *origin) list(query streams.ListQuery, limit int) streams.Listing {
	var listing streams.Listing
	for _, r := range query.Ranges {
		for _, m := range o.from(r.First) {
			if m.Seq > r.Last || !names.Match(query.Filter, m.Subject) {
				continue
			}
			listing.Messages = append(listing.Messages, streams.Listed{Seq: m.Seq, Subject: m.Subject})
			if len(listing.Messages) == limit {
				listing.UpTo = m.Seq
				return listing
			}
		}
		listing.UpTo = r.Last
	}
	return listing
}
