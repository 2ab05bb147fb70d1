// Package request holds what all requests to a sidecar have in common, whether they come from a
// user, from another instance or from the dashboard: the JSON, the errors, the timeout, and the
// limits on how many are open and run at once, which each [Class] has for itself.
package request

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

const (
	// Timeout limits the work on one request. It is longer than the time that a delivery waits for
	// a silent target, because a cancel may have to wait for the result of that delivery.
	Timeout = 8 * time.Second
	// replyOverhead is the part of max_payload that is left for what surrounds a reply's content.
	replyOverhead = 256
)

// ErrBusy means that a request was refused before any work was done on it.
var ErrBusy = &api.Error{
	Status: api.Unavailable,
	Code:   api.Busy,
	Text:   "this instance is stopping or has too many requests, and changed nothing; try again",
}

// Runner runs an instance's requests, and sends the replies. It is safe for concurrent use.
//
// Go and Serve run a request that came over NATS, and Call runs one from this process. Code that handles
// a request without a goroutine calls Admit, Respond and Finish itself. Close comes last.
type Runner struct {
	conn   *nats.Conn
	logger *slog.Logger

	mu       sync.Mutex
	limits   [classCount]limit
	closed   bool
	finished sync.WaitGroup
}

// NewRunner returns a Runner that replies on conn.
func NewRunner(conn *nats.Conn, logger *slog.Logger) *Runner {
	r := &Runner{conn: conn, logger: logger}
	for class := range classCount {
		r.limits[class] = newLimit(class)
	}
	return r
}

// Serve is like Go, for a request from another instance. It sends the reply itself.
func (r *Runner) Serve(ctx context.Context, replyTo, target string, body []byte, handle Handler) {
	r.Go(ctx, FromPeer, target, body, handle, func(reply []byte, err error) { r.Respond(replyTo, reply, err) })
}

// Go runs a request on a new goroutine, or refuses it at once. Either way it calls respond once. It
// never blocks, so a subscription's callback may call it.
func (r *Runner) Go(
	ctx context.Context, class Class, target string, body []byte, handle Handler, respond func([]byte, error),
) {
	if err := r.admit(class); err != nil {
		respond(nil, err)
		return
	}
	go func() {
		defer r.finish(class)
		reply, err := r.run(ctx, class, target, body, handle)
		if err == nil {
			err = checkSize(r.conn, reply) // Reply would notice too, but respond may count the errors.
		}
		respond(reply, err)
	}()
}

// headerKey is the key of a request's NATS headers in its context.
type headerKey struct{}

// WithHeader returns a context that carries the NATS headers of a request to its handler.
func WithHeader(ctx context.Context, h nats.Header) context.Context {
	return context.WithValue(ctx, headerKey{}, h)
}

// HeaderOf returns the headers that WithHeader put in a context, or nil.
func HeaderOf(ctx context.Context) nats.Header {
	h, _ := ctx.Value(headerKey{}).(nats.Header)
	return h
}

// Call runs a request on the caller's goroutine, and returns the reply.
func (r *Runner) Call(ctx context.Context, class Class, target string, body []byte, handle Handler) ([]byte, error) {
	if err := r.admit(class); err != nil {
		return nil, err
	}
	defer r.finish(class)
	return r.run(ctx, class, target, body, handle)
}

func (r *Runner) run(ctx context.Context, class Class, target string, body []byte, handle Handler) ([]byte, error) {
	if target != "" {
		if refusal := names.CheckSubject(target); refusal != nil {
			return nil, refusal
		}
	}
	ctx, stop := context.WithTimeout(ctx, Timeout)
	defer stop()
	return r.limits[class].inTurn(ctx, func() ([]byte, error) { return handle(ctx, target, body) })
}

// Admit counts a Cheap request as open. It reports false if the Runner is full or closed. Otherwise
// the caller must call Finish.
func (r *Runner) Admit() bool { return r.admit(Cheap) == nil }

// Finish ends a request that Admit has counted.
func (r *Runner) Finish() { r.finish(Cheap) }

func (r *Runner) admit(class Class) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return ErrBusy
	}
	limit := &r.limits[class]
	if limit.open == limit.maxOpen {
		return limit.busy
	}
	limit.open++
	r.finished.Add(1)
	return nil
}

func (r *Runner) finish(class Class) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.limits[class].open--
	r.finished.Done()
}

// Respond sends the error if there is one, and otherwise the reply.
func (r *Runner) Respond(replyTo string, reply []byte, failure error) {
	if err := Reply(r.conn, replyTo, reply, failure); err != nil {
		r.logger.Debug("a reply was not sent", "error", err)
	}
}

// MaxReplyBytes returns how much content fits in one reply.
func (r *Runner) MaxReplyBytes() int { return int(r.conn.MaxPayload()) - replyOverhead }

// Close refuses all further requests, and waits for those that are running.
func (r *Runner) Close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.finished.Wait()
}
