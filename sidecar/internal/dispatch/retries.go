package dispatch

import (
	"time"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// Each subject whose target refuses backs off by itself, but each of its attempts costs a probe and two places in
// a record. So such subjects also share a budget. An attempt that succeeds is free, so a target that is back
// gets its messages at full speed.

const (
	// maxRetryRate is how many failed attempts an instance repeats in a second. Its partitions share that evenly.
	maxRetryRate = 2000
	// A message counts once more for each retryBytes.
	retryBytes = 16 << 10
	// retryBurst is how much of the budget can be saved up.
	retryBurst = int64(time.Second)
	// retryGap is how much must have been saved up for a round, so that many attempts share a record.
	retryGap = retryBurst / 10
)

// retryBudget is one dispatcher's share of maxRetryRate. It goes by the broker's clock.
type retryBudget struct {
	shared *Shared
	// spentUntil is the time up to which the budget has been used.
	spentUntil int64
}

// attemptCost returns how long the share takes for one attempt.
func (r *retryBudget) attemptCost() int64 {
	return int64(r.shared.owned()) * int64(time.Second) / int64(r.shared.scaled(maxRetryRate))
}

// availableAt returns the time from which attempts is above zero.
func (r *retryBudget) availableAt() int64 { return r.spentUntil + max(retryGap, r.attemptCost()) }

// attempts returns how many subjects may be tried now.
func (r *retryBudget) attempts(now int64) int {
	if now < r.availableAt() {
		return 0
	}
	return max(int(min(now-r.spentUntil, retryBurst)/r.attemptCost()), 1)
}

func (r *retryBudget) costOf(messages []model.Message) int64 {
	attempts := 0
	for i := range messages {
		attempts += 1 + messages[i].Size/retryBytes
	}
	return int64(attempts) * r.attemptCost()
}

func (r *retryBudget) spend(now int64, messages []model.Message) {
	r.spentUntil = max(r.spentUntil, now-retryBurst) + r.costOf(messages)
}

func (r *retryBudget) refund(messages []model.Message) { r.spentUntil -= r.costOf(messages) }

// selectRetries returns the batches of the refusing subjects that may be tried now, and pays for them.
func (d *Dispatcher) selectRetries(now int64, limit int, filter model.QueueFilter) []model.SubjectBatch {
	due := d.partition.Tracker.RetryBatches(now, d.retries.attempts(now), limit, roundBytes, filter)
	for _, selected := range due {
		if !selected.Expired {
			d.retries.spend(now, selected.Messages)
		}
	}
	return due
}
