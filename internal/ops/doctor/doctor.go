// Package doctor looks for what keeps a deployment from working, and names the fix. It only asks:
// it stores, creates and delivers nothing.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/ops/shell"
	"github.com/nats-delayer/delayer/jetstream"
)

// Config is the deployment to examine.
type Config struct {
	// Layout is what "delayer serve" is given. What is left out is taken from a running sidecar, or from the log.
	jetstream.Layout
	// Role is what the login is for. With none, it is told from the login's permissions.
	Role string
	// Timeout bounds the wait for each answer.
	Timeout time.Duration
	// Reach are the flags that take a pasted command to the same server, in both the nats CLI and delayer.
	Reach []string
}

// exam is one run. It asks one thing at a time, so that a denial is known to concern that.
type exam struct {
	Config
	js       natsjs.JetStream
	conn     *nats.Conn
	findings []Finding
	abort    atomic.Pointer[context.CancelCauseFunc]
	// deaf is set if no answer can reach this login, and silent if JetStream gives none.
	deaf, silent error

	streams []stream
	clocks  []reading
	// told are the sidecar's own words for the faults that are reported already.
	told []string
}

// Run takes over the error handler of the connection, where the server's denials arrive.
func Run(ctx context.Context, js natsjs.JetStream, config Config) Report {
	e := &exam{Config: config, js: js, conn: js.Conn()}
	e.conn.SetErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		if abort := e.abort.Load(); abort != nil && errors.Is(err, nats.ErrPermissionViolation) {
			(*abort)(err)
		}
	})
	login, loginErr := e.askLogin(ctx)
	account, accountErr := askJetStream(ctx, e, js.AccountInfo)
	e.checkServer(account)
	e.checkJetStream(account, accountErr)
	e.readStreams(ctx)
	e.checkPermissions(login, loginErr)
	// A request that a stream captures would be stored there.
	sidecarErr := e.checkSubjects(ctx)
	if sidecarErr == nil {
		sidecarErr = e.takeSettings(ctx)
	}
	e.checkStreams()
	e.checkLimits(account, accountErr)
	e.checkReplicas(account)
	e.checkClocks()
	e.checkSidecars(ctx, sidecarErr)
	return newReport(e.findings)
}

// obstacle is why a check cannot be made. It is no fault of that check.
type obstacle string

func (o obstacle) Error() string { return string(o) }

func ask[T any](ctx context.Context, e *exam, request func(context.Context) (T, error)) (answer T, _ error) {
	if e.deaf != nil {
		return answer, e.deaf
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	e.abort.Store(&abort)
	bounded, stop := context.WithTimeout(ctx, e.Timeout)
	defer stop()
	answer, err := request(bounded)
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, nats.ErrPermissionViolation) {
		return answer, e.denied(cause.Error())
	}
	return answer, err
}

func (e *exam) denied(violation string) error {
	quoted, _ := strconv.QuotedPrefix(violation[max(strings.IndexByte(violation, '"'), 0):])
	subject, _ := strconv.Unquote(quoted)
	if !strings.Contains(violation, "Subscription to") {
		return obstacle("this login may not publish to " + subject)
	}
	inboxes := cmp.Or(e.conn.Opts.InboxPrefix, "_INBOX") + ".>"
	e.add(permissions, Fault, "this login may not subscribe to %s, so no answer reaches it", inboxes).
		fix("give the --inbox-prefix that its permissions allow, or allow it that subject", "")
	e.deaf = obstacle("no answer reaches this login")
	return e.deaf
}

// askJetStream does not wait again for a JetStream that has failed to answer.
func askJetStream[T any](ctx context.Context, e *exam, request func(context.Context) (T, error)) (answer T, _ error) {
	if e.silent != nil {
		return answer, e.silent
	}
	answer, err := ask(ctx, e, request)
	if isOff(err) || errors.Is(err, context.DeadlineExceeded) {
		e.silent = obstacle("JetStream does not answer")
	}
	return answer, err
}

func isOff(err error) bool {
	return errors.Is(err, natsjs.ErrJetStreamNotEnabled) || errors.Is(err, natsjs.ErrJetStreamNotEnabledForAccount) || errors.Is(err, nats.ErrNoResponders)
}

// skipped notes a check as such if the error is an obstacle.
func (e *exam) skipped(check string, err error) bool {
	var reason obstacle
	if errors.As(err, &reason) {
		e.add(check, Skipped, "%s", reason)
	}
	return reason != ""
}

// add returns the finding, which is valid until the next.
func (e *exam) add(check string, status Status, format string, args ...any) *Finding {
	e.findings = append(e.findings, Finding{Check: check, Status: status, Text: fmt.Sprintf(format, args...)})
	return &e.findings[len(e.findings)-1]
}

// addOwn reports a fault in the sidecar's words, which end in the fix, if there is one, after a semicolon.
func (e *exam) addOwn(check, words, otherwise string) {
	text, fix := words, otherwise
	if at := strings.LastIndex(words, "; "); at >= 0 {
		text, fix = words[:at], words[at+len("; "):]
	}
	e.add(check, Fault, "%s", text).fix(fix, "")
}

// pass notes that a check found nothing, unless it has.
func (e *exam) pass(check, format string, args ...any) {
	for _, finding := range e.findings {
		if finding.Check == check {
			return
		}
	}
	e.add(check, OK, format, args...)
}

func (e *exam) nats(arguments ...string) string {
	return strings.TrimSpace("nats " + shell.Join(arguments...) + " " + shell.Join(e.Reach...))
}
