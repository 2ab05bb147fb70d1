package stall

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/denial"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

const (
	// watchInterval is how often Watch looks at the connection's last error.
	watchInterval = 100 * time.Millisecond
	// lackLasts is how long a denied publish is a problem. Nothing says that the permission has been given.
	lackLasts = time.Minute
)

// Need is a permission whose lack no retry loop would note: a subscription, or a publish that is made for
// someone else. Its denial is a stall by itself. The denial of a subject that no Need covers is not, because
// the subject may be optional.
type Need struct {
	Subscribe bool
	// Pattern is the permission. A problem names it, and never the subject that was denied.
	Pattern string
	// Failure is as in Work.
	Failure string
}

// lack is the last denial of a Need.
type lack struct {
	at time.Time
	// reconnects is the connection's count at that time.
	reconnects uint64
}

func (n Need) diagnosis() diagnosis {
	const cause = "the server has denied this login a permission"
	if n.Subscribe {
		return diagnosis{cause: cause, fix: fmt.Sprintf("allow it to subscribe to %q, and restart the instance", n.Pattern)}
	}
	return diagnosis{cause: cause, fix: fmt.Sprintf("allow it to publish to %q", n.Pattern)}
}

// Require gives the board the needs to look out for. Call it before any of them is used.
func (b *Board) Require(needs ...Need) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.needs = needs
}

// Watch looks for denials on the board's connection until the context ends.
func (b *Board) Watch(ctx context.Context) {
	for wait.Sleep(ctx, watchInterval) {
		b.mu.Lock()
		b.poll(b.now())
		b.mu.Unlock()
	}
}

// NoteServerError takes an error that the server has reported on another connection with the same login.
func NoteServerError(ctx context.Context, err error) {
	if board := boardOf(ctx); board != nil {
		board.mu.Lock()
		defer board.mu.Unlock()
		board.noteLack(err, board.now())
	}
}

// poll looks at the connection's last error. The caller holds b.mu.
func (b *Board) poll(now time.Time) {
	before := b.denials.lastError
	b.denials.poll(now)
	if err := b.denials.lastError; !errors.Is(err, before) {
		b.noteLack(err, now)
	}
}

func (b *Board) noteLack(err error, now time.Time) {
	denied, isDenial := denial.Parse(err)
	if !isDenial {
		return
	}
	for _, need := range b.needs {
		if need.Subscribe == denied.Subscribe && names.Covers(need.Pattern, denied.Subject) {
			b.lacking[need] = lack{at: now, reconnects: b.conn.Stats().Reconnects}
			found := need.diagnosis()
			b.warn(Work{Failure: need.Failure}, found.String(), found, now)
			return
		}
	}
}

// lackProblems describes the needs that are denied. The caller holds b.mu.
func (b *Board) lackProblems(now time.Time) []string {
	var problems []string
	for need, last := range b.lacking {
		isOver := now.Sub(last.at) > lackLasts
		if need.Subscribe {
			// Only a reconnect repeats a subscription. If it is denied again, that is a new denial.
			isOver = b.conn.Stats().Reconnects != last.reconnects
		}
		if !isOver {
			problems = append(problems, need.Failure+": "+need.diagnosis().String())
		}
	}
	return problems
}
