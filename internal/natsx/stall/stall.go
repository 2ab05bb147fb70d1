// Package stall makes sure that no retry loop fails in silence.
//
// A loop tells [Work.Note] how each try went. Work that keeps failing has stalled. The instance's [Board]
// then logs a warning, and lists the stall with its cause and its fix until the work succeeds or is given up.
//
// The Board travels in the context, so that any loop can reach it. In a context that has none, as in a
// client or in the simulation, nothing is noted.
package stall

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/denial"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wait"
)

const (
	// Work has stalled once it has failed twice, and for this long. Silence gets more time than a refusal,
	// because a leader election causes it for up to 8 s.
	refusedFor = time.Second
	silentFor  = 10 * time.Second

	// forgetAfter drops work that has not been tried again. It is above the longest pause of any loop.
	forgetAfter = 3 * time.Minute
	// warnEvery is how often a stall that lasts is logged again, and warnAgainAfter is how soon a stall is
	// logged again if its cause has changed.
	warnEvery      = time.Minute
	warnAgainAfter = 5 * time.Second
)

// Work names something that is tried until it succeeds.
type Work struct {
	// Failure says what cannot be done, and what follows from that. It must have nothing in it of which there
	// are many, such as a target, because the Board has an entry for each Work.
	Failure string
	// Partition tells apart the partitions that do the same work. Their stalls are shown as one.
	Partition int
	// Worker tells apart any others that do the same work, so that the success of one hides no other's stall.
	Worker uint64
}

// Note takes the result of one try, which is nil for a success. Give it the context of the loop, and not
// that of the try: when that context ends, the work counts as given up.
func (w Work) Note(ctx context.Context, err error) {
	if board := boardOf(ctx); board != nil && ctx.Err() == nil {
		board.note(w, err, ctx.Done())
	}
}

// NoteRefusal is like Note, for work that also fails by delayer's own decision, as when it waits for another
// instance or loses a race with it. Only the server's refusal or its silence counts as a failure.
func (w Work) NoteRefusal(ctx context.Context, err error) {
	if !isFromServer(err) || provision.IsWriteConflict(err) {
		err = nil
	}
	w.Note(ctx, err)
}

// Pause waits before the try that follows a failure. The server logs each denial, so that pause is longer.
func Pause(ctx context.Context, backoff *wait.Backoff, err error) {
	if errors.Is(err, nats.ErrPermissionViolation) {
		wait.Sleep(ctx, refusedFor)
		return
	}
	backoff.Sleep(ctx)
}

// Board holds the work of one instance that is failing. It is safe for concurrent use.
type Board struct {
	conn   *nats.Conn
	logger *slog.Logger
	now    func() time.Time

	mu      sync.Mutex
	failing map[Work]*failure
	denials denials
	needs   []Need
	lacking map[Need]lack
	// warnings has the last warning for each Work.Failure.
	warnings map[string]warning
}

// failure is a run of failed tries.
type failure struct {
	first, last time.Time
	givenUp     <-chan struct{}
	// problem is empty until the work has stalled.
	problem string
}

type warning struct {
	at      time.Time
	problem string
}

// NewBoard returns an empty board, for work that is done over conn.
func NewBoard(conn *nats.Conn, logger *slog.Logger) *Board {
	return &Board{
		conn:     conn,
		logger:   logger,
		now:      time.Now,
		failing:  map[Work]*failure{},
		denials:  newDenials(conn),
		lacking:  map[Need]lack{},
		warnings: map[string]warning{},
	}
}

type boardKey struct{}

// Attach returns a context in which work is noted on this board.
func (b *Board) Attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, boardKey{}, b)
}

func boardOf(ctx context.Context) *Board {
	board, _ := ctx.Value(boardKey{}).(*Board)
	return board
}

// Clear says that work has succeeded. It is for a caller that has no context.
func (b *Board) Clear(work Work) { b.note(work, nil, nil) }

func (b *Board) note(work Work, err error, givenUp <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.now()
	b.poll(now)
	// A lost connection is reported as that, and not as a stall of everything.
	if err == nil || !b.conn.IsConnected() {
		delete(b.failing, work)
		return
	}

	f := b.failing[work]
	if f == nil || f.isOver(now) {
		b.failing[work] = &failure{first: now, last: now, givenUp: givenUp}
		return
	}
	f.last = now
	f.givenUp = givenUp
	found := diagnose(err, b.denials.recent(now))
	patience := refusedFor
	if found.mayPass {
		patience = silentFor
	}
	if f.problem != "" || now.Sub(f.first) >= patience {
		f.problem = work.Failure + ": " + found.String()
		b.warn(work, f.problem, found, now)
	}
}

func (f *failure) isOver(now time.Time) bool {
	select {
	case <-f.givenUp:
		return true
	default:
		return now.Sub(f.last) > forgetAfter
	}
}

func (b *Board) warn(work Work, problem string, found diagnosis, now time.Time) {
	last := b.warnings[work.Failure]
	pause := warnEvery
	if problem != last.problem {
		pause = warnAgainAfter
	}
	if now.Sub(last.at) >= pause {
		b.warnings[work.Failure] = warning{at: now, problem: problem}
		b.logger.Warn(work.Failure, "cause", found.cause, "fix", found.fix)
	}
}

// Problems describes each stall, as "what cannot be done: the cause; the fix".
func (b *Board) Problems() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.now()
	byFailure := map[string]string{}
	for work, f := range b.failing {
		if f.isOver(now) {
			delete(b.failing, work)
		} else if f.problem != "" {
			byFailure[work.Failure] = max(byFailure[work.Failure], f.problem)
		}
	}
	problems := b.lackProblems(now)
	for _, problem := range byFailure {
		problems = append(problems, problem)
	}
	slices.Sort(problems)
	return problems
}

// Explain adds the fix to the error of a failed try. It is for work whose problem must show at its first failure,
// and which therefore keeps the problem itself.
func Explain(ctx context.Context, err error) error {
	var denied []denial.Denial
	if board := boardOf(ctx); board != nil {
		denied = board.recentDenials()
	}
	return explainedError{error: err, text: diagnose(err, denied).String()}
}

func (b *Board) recentDenials() []denial.Denial {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.now()
	b.poll(now)
	return b.denials.recent(now)
}

// explainedError is an error with the text of its diagnosis.
type explainedError struct {
	error
	text string
}

func (e explainedError) Error() string { return e.text }
func (e explainedError) Unwrap() error { return e.error }
