package stall

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/denial"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

// ErrNoAnswer is for work that waits in vain for the server, without a request that could time out.
var ErrNoAnswer = errors.New("no answer from the server")

// diagnosis says why a try failed, and what to do about it.
type diagnosis struct {
	cause, fix string
	// mayPass is set if a leader election or a restart could be the cause.
	mayPass bool
}

// String joins the two as "delayer doctor" expects, which takes the text after the last semicolon as the fix.
func (d diagnosis) String() string { return d.cause + "; " + d.fix }

// diagnose finds the fix for an error. denied has the recent denials, which may be why there was no answer.
func diagnose(err error, denied []denial.Denial) diagnosis {
	cause := err.Error()
	if at := strings.LastIndex(cause, "; "); at >= 0 {
		// The error gives its own fix.
		return diagnosis{cause: cause[:at], fix: cause[at+2:], mayPass: !errors.Is(err, nats.ErrPermissionViolation)}
	}
	if refusal, isRefusal := errors.AsType[*natsjs.APIError](err); isRefusal {
		mayPass := refusal.Code >= http.StatusInternalServerError && !api.IsFull(err)
		return diagnosis{cause: cause, fix: fixForRefusal(refusal), mayPass: mayPass}
	}
	switch {
	case isSilence(err) && len(denied) > 0:
		return diagnoseDenials(cause, denied)
	case isFromServer(err):
		return diagnosis{cause: cause, fix: checkServers, mayPass: true}
	}
	return diagnosis{cause: cause, fix: seeLogs, mayPass: true}
}

const seeLogs = `see the logs of this instance and of the server, and run "delayer doctor" with this instance's login`

const checkServers = "see the server's log, and check that more than half of the stream's servers are up"

func fixForRefusal(refusal *natsjs.APIError) string {
	switch {
	case refusal.ErrorCode == natsjs.JSErrCodeMaximumConsumersLimit:
		return "raise max_consumers, of the account or of the stream, to 4 for each instance"
	case refusal.ErrorCode == provision.ErrCodeNoTier:
		return "give the account's JWT limits for the tier of the stream's replicas"
	case api.IsFull(refusal):
		return "give the stream, the account or the server more room"
	case refusal.Code >= http.StatusInternalServerError:
		return checkServers
	}
	return "change the setting of the stream, the account or the server that this refusal names"
}

// diagnoseDenials keeps the cause, because a request can also time out while some other request is denied.
func diagnoseDenials(cause string, denied []denial.Denial) diagnosis {
	var needs []string
	for _, d := range denied {
		verb := "publish to "
		if d.Subscribe {
			verb = "subscribe to "
		}
		needs = append(needs, verb+strconv.Quote(d.Subject))
	}
	return diagnosis{
		cause: cause + ", and the server has just denied this login a permission",
		fix:   "allow it to " + strings.Join(needs, ", and to "),
	}
}

func isSilence(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrTimeout) ||
		errors.Is(err, natsjs.ErrNoHeartbeat) || errors.Is(err, natsjs.ErrAsyncPublishTimeout) ||
		errors.Is(err, ErrNoAnswer)
}

// isFromServer reports whether an error is the server's refusal or its silence, and not a decision of delayer's.
func isFromServer(err error) bool {
	var refusal *natsjs.APIError
	return errors.As(err, &refusal) || isSilence(err) ||
		errors.Is(err, nats.ErrNoResponders) || errors.Is(err, natsjs.ErrNoStreamResponse)
}
