package jetstream

import (
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/names"
)

// inbox has the subjects on which a Sender gets replies and echoes. It is safe for concurrent use.
//
// An echo is a sentinel or a trace's report. The server passes one on only if the sidecar may publish to its subject.
// A login with allow_responses may not publish to its own inbox, so its echoes go to one of the deployment's inner
// subjects. Those are the second choice, because a leaf node's link is more likely to let an inbox through.
type inbox struct {
	conn *nats.Conn
	// Both prefixes end with a dot. One more token follows them.
	prefix      string
	innerPrefix string
	usesInner   atomic.Bool
	// handle is called with a message and the last token of its subject.
	handle func(token string, msg *nats.Msg)
}

func newInbox(conn *nats.Conn, deployment names.Deployment, handle func(string, *nats.Msg)) *inbox {
	subject := conn.NewInbox()
	unique := subject[strings.LastIndexByte(subject, '.')+1:]
	return &inbox{conn: conn, prefix: subject + ".", innerPrefix: deployment.Inner("echo", unique, ""), handle: handle}
}

func (in *inbox) listen() error {
	return in.subscribe(in.prefix, func(msg *nats.Msg) { in.handle(msg.Subject[len(in.prefix):], msg) })
}

func (in *inbox) subscribe(prefix string, handler nats.MsgHandler) error {
	subscription, err := in.conn.Subscribe(prefix+"*", handler)
	if err != nil {
		return err
	}
	// The subscription needs no limit of its own, because the messages in flight bound the replies.
	return subscription.SetPendingLimits(-1, -1)
}

// echo returns the subject for the echo with a token.
func (in *inbox) echo(token string) string {
	if in.usesInner.Load() {
		return in.innerPrefix + token
	}
	return in.prefix + token
}

// onDenial moves the echoes to the inner subjects if the server has denied an echo, and returns that echo's token.
// Only the connection's error callback calls it.
func (in *inbox) onDenial(subject string) (token string, isEcho bool) {
	token, isEcho = strings.CutPrefix(subject, in.prefix)
	if !isEcho || in.usesInner.Load() {
		return token, isEcho
	}
	err := in.subscribe(in.innerPrefix, func(msg *nats.Msg) {
		// A sentinel must not overtake the replies that came before it, on the other subscription.
		_ = in.conn.Barrier(func() { in.handle(msg.Subject[len(in.innerPrefix):], msg) }) // It fails only after Close.
	})
	in.usesInner.Store(err == nil)
	return token, err == nil
}
