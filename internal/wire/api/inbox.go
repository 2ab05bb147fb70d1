package api

import (
	"context"
	"encoding/json"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go"
)

// noRespondersStatus is the Status header of the server's answer to a request that nobody subscribes to.
const noRespondersStatus = "503"

// Inbox receives the replies to requests that are sent without waiting, so that one goroutine can send many
// requests in order. Call Send for each request, and Close at the end. It is safe for concurrent use.
type Inbox struct {
	conn *nats.Conn

	// mu guards the fields below.
	mu sync.Mutex
	// subscription is made for the first request. It covers the subjects that begin with prefix.
	subscription *nats.Subscription
	prefix       string
	sent         uint64
	// waiting has a channel for each request that has had no reply, by its reply subject.
	waiting map[string]chan<- *nats.Msg
}

// NewInbox returns an inbox, which subscribes only when it is first used.
func NewInbox(conn *nats.Conn) *Inbox {
	return &Inbox{conn: conn, waiting: map[string]chan<- *nats.Msg{}}
}

// Pending is a request that has been sent. Call Await once.
type Pending struct {
	inbox        *Inbox
	replySubject string
	reply        <-chan *nats.Msg
}

// Send publishes a request as JSON, and does not wait for its reply.
func Send[Request any](inbox *Inbox, subject string, request Request) (Pending, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return Pending{}, err
	}
	pending, err := inbox.expect()
	if err != nil {
		return Pending{}, err
	}
	if err := inbox.conn.PublishRequest(subject, pending.replySubject, body); err != nil {
		inbox.take(pending.replySubject)
		return Pending{}, explainSize(inbox.conn, subject, body, err)
	}
	return pending, nil
}

// Await returns the body of the reply. It fails as CallRaw does.
func (p Pending) Await(ctx context.Context) ([]byte, error) {
	select {
	case msg := <-p.reply:
		if len(msg.Data) == 0 && msg.Header.Get("Status") == noRespondersStatus {
			return nil, nats.ErrNoResponders
		}
		return bodyOfReply(msg)
	case <-ctx.Done():
		p.inbox.take(p.replySubject)
		return nil, ctx.Err()
	}
}

// Close ends the inbox's subscription.
func (in *Inbox) Close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.subscription != nil {
		_ = in.subscription.Unsubscribe() // It fails only if the connection has closed.
	}
}

// expect makes a new reply subject.
func (in *Inbox) expect() (Pending, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.subscription.IsValid() {
		in.prefix = in.conn.NewInbox() + "."
		subscription, err := in.conn.Subscribe(in.prefix+"*", in.receive)
		if err != nil {
			return Pending{}, err
		}
		in.subscription = subscription
	}
	in.sent++
	subject := in.prefix + strconv.FormatUint(in.sent, 36)
	reply := make(chan *nats.Msg, 1)
	in.waiting[subject] = reply
	return Pending{inbox: in, replySubject: subject, reply: reply}, nil
}

// receive passes on the first reply to each request.
func (in *Inbox) receive(msg *nats.Msg) {
	if reply := in.take(msg.Subject); reply != nil {
		reply <- msg
	}
}

// take removes a request from those that wait. It returns nil if the request was not among them.
func (in *Inbox) take(replySubject string) chan<- *nats.Msg {
	in.mu.Lock()
	defer in.mu.Unlock()
	reply := in.waiting[replySubject]
	delete(in.waiting, replySubject)
	return reply
}
