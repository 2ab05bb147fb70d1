// Package request holds what all requests to a sidecar have in common, whether they come from a
// user, from another instance or from the dashboard: the JSON, the errors, the timeout, and the
// limit on how many run at once.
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
	// maxRequests is how many requests an instance works on at once.
	maxRequests = 8192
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
// Serve runs a request that came over NATS, and Call runs one from this process. Code that handles
// a request without a goroutine calls Admit, Respond and Finish itself. Close comes last.
type Runner struct {
	conn   *nats.Conn
	logger *slog.Logger

	mu       sync.Mutex
	running  int
	closed   bool
	finished sync.WaitGroup
}

// NewRunner returns a Runner that replies on conn.
func NewRunner(conn *nats.Conn, logger *slog.Logger) *Runner {
	return &Runner{conn: conn, logger: logger}
}

// Serve runs a request on a new goroutine and sends the reply, or refuses the request at once. It
// never blocks, so a subscription's callback may call it.
func (r *Runner) Serve(ctx context.Context, replyTo, target string, body []byte, handle Handler) {
	r.Go(ctx, target, body, handle, func(reply []byte, err error) { r.Respond(replyTo, reply, err) })
}

// Go is like Serve, but leaves the reply to respond, which it calls once.
func (r *Runner) Go(ctx context.Context, target string, body []byte, handle Handler, respond func([]byte, error)) {
	if !r.Admit() {
		respond(nil, ErrBusy)
		return
	}
	go func() {
		defer r.Finish()
		respond(run(ctx, target, body, handle))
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
func (r *Runner) Call(ctx context.Context, target string, body []byte, handle Handler) ([]byte, error) {
	if !r.Admit() {
		return nil, ErrBusy
	}
	defer r.Finish()
	return run(ctx, target, body, handle)
}

func run(ctx context.Context, target string, body []byte, handle Handler) ([]byte, error) {
	if target != "" {
		if refusal := names.CheckSubject(target); refusal != nil {
			return nil, refusal
		}
	}
	ctx, stop := context.WithTimeout(ctx, Timeout)
	defer stop()
	return handle(ctx, target, body)
}

// Admit counts a request as running. It reports false if the Runner is full or closed. Otherwise
// the caller must call Finish.
func (r *Runner) Admit() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed || r.running == maxRequests {
		return false
	}
	r.running++
	r.finished.Add(1)
	return true
}

// Finish ends a request that Admit has counted.
func (r *Runner) Finish() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running--
	r.finished.Done()
}

// Respond sends the error if there is one, and otherwise the reply.
func (r *Runner) Respond(replyTo string, reply []byte, err error) {
	if replyTo == "" {
		return
	}
	msg := &nats.Msg{Data: reply}
	if err != nil {
		msg = AsError(err).Msg()
	}
	msg.Subject = replyTo
	if err := r.conn.PublishMsg(msg); err != nil {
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
