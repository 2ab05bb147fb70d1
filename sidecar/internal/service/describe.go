package service

import (
	"time"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/cron"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/tracker"
)

func utc(nanos int64) time.Time { return time.Unix(0, nanos).UTC() }

// describe converts a tracker's message to the API's form. The zero message stays the zero message.
func describe(m *model.Message) api.Message {
	if m.State == 0 {
		return api.Message{}
	}
	described := api.Message{
		Subject: m.Subject,
		ID:      m.Name(),
		Seq:     m.Seq,
		State:   m.State.String(),
		Due:     utc(m.Due),
		Tags:    m.Tags,
	}
	if m.DeferredFrom != 0 {
		described.FirstDue = utc(m.DeferredFrom)
	}
	if m.RetryOf != nil {
		described.Attempt = int(m.Attempt())
	}
	if m.Fault != nil {
		described.Error = m.Fault.Text()
	}
	if m.Debounce != nil && !hasEnded(m) {
		described.MaxWait = time.Duration(m.Debounce.MaxWait).String()
		described.WaitingSince = utc(m.Debounce.Since)
	}
	if m.Series != nil && !hasEnded(m) {
		described.Series = &api.Series{
			Cron:     m.Series.Cron,
			TimeZone: m.Series.Zone,
			Missed:   m.Series.Missed.String(),
			Left:     m.Series.Left,
			NextID:   m.RunID(),
			Warning:  cron.Warning(m.Series.Cron),
		}
		if m.Series.Until != 0 {
			described.Series.Until = utc(m.Series.Until)
		}
	}
	return described
}

// keptInstead describes holder, which is the message that a replaced message's ID refers to, if it is the
// earlier of the two. It returns nil otherwise, since an ordinary replacement comes later.
func keptInstead(replaced, holder *api.Message) *api.Kept {
	if holder == nil || holder.Seq == 0 || holder.Seq >= replaced.Seq {
		return nil
	}
	return &api.Kept{Seq: holder.Seq, State: holder.State, Due: holder.Due}
}

func hasEnded(m *model.Message) bool { return m.State > model.Releasing }

// describeWithReason is like describe, but also says what holds a message back: a pause, a rate
// limit or a target that refuses it. For a message that gave way, it names the one that was kept.
func describeWithReason(t *tracker.Partition, m *model.Message) api.Message {
	described := describe(m)
	if m.State == model.Replaced {
		holder, _ := t.Get(m.Subject, m.Name())
		described.Kept = keptInstead(&described, new(describe(&holder)))
	}
	if hasEnded(m) {
		return described
	}
	if pattern := t.PausedBy(m.Subject); pattern != "" {
		described.Error = pattern + " is paused"
		return described
	}
	isOverdue := m.Due <= t.Now()
	if !isOverdue || described.Error != "" {
		return described
	}
	parkedFor := t.ParkedFor(private.Key{}, m.Subject)
	_, isRefusing := t.Refusal(m.Subject)
	switch {
	case t.WaitsForTurn(m) && !isRefusing:
		described.Error = "it waits for its turn at a rate limit"
	case t.ToldToWait(m.Subject):
		described.Error = "a processor holds its subject back"
	case parkedFor != "":
		described.Error = parkedFor
	default:
		described.Error, _ = t.Refusal(m.Subject)
	}
	return described
}

// describePauses copies a tracker's pauses.
func describePauses(t *tracker.Partition) []peer.Pause {
	var pauses []peer.Pause
	for _, pause := range t.Pauses() {
		pauses = append(pauses, peer.Pause{Pattern: pause.Pattern, Since: pause.Since})
	}
	return pauses
}

// describeStats converts a tracker's stats to the form that instances send each other.
func describeStats(stats *model.Stats) peer.Stats {
	described := peer.Stats{
		Pending:     stats.Pending,
		Overdue:     stats.Overdue,
		Paused:      stats.Paused,
		RateLimited: stats.RateLimited,
		NextDue:     stats.NextDue,
		OldestDue:   stats.OldestDue,
		Ended:       stats.Ended,
		Refusing:    stats.Refusing,
	}
	for _, refusal := range stats.Refusals {
		described.Refusals = append(described.Refusals, peer.Refusal{
			Subject: refusal.Subject,
			Since:   refusal.Since,
			Reason:  refusal.Reason,
			Waiting: refusal.Waiting,
		})
	}
	return described
}
