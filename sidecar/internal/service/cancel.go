package service

import (
	"bytes"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
)

// Cancel cancels by ID or by tag on one target. With no target, it cancels by tag on all subjects.
// It only writes the cancel to the log: the tracker decides the result when it applies the entry.
//
// Most cancels that come over NATS take the shorter path of fastCancels instead.
func (c *Commands) Cancel(ctx context.Context, target string, body []byte) ([]byte, error) {
	r, err := parseCancel(body)
	if err != nil {
		return nil, err
	}
	h := cancelHeaders(r)
	if target != "" {
		answer, err := c.change(ctx, target, h, r.Attempt)
		if err == nil && r.Step == api.StepCheck {
			return request.Encode(api.Reply{Result: api.Checked})
		}
		return cancelReply(r, answer, err)
	}
	if r.ID != "" {
		return nil, request.Invalid("an ID is a name within one subject; send the request to %s",
			c.names.API(api.Cancel, "<subject>"))
	}
	if r.Attempt != (api.Attempt{}) {
		return nil, request.Invalid(`"token" and "step" work on one subject; leave them out, or send the request to %s`,
			c.names.API(api.Cancel, "<subject>"))
	}
	answer, err := c.writer.inEachPartition(func(partition int) (peer.Answer, error) {
		return c.writer.writeToPartition(ctx, partition, maps.Clone(h))
	})
	return cancelReply(r, answer, err)
}

// parseCancel decodes and checks the body of a cancel request.
func parseCancel(body []byte) (api.CancelRequest, error) {
	if id := plainID(body); id != "" {
		return api.CancelRequest{ID: id}, nil
	}
	r, err := request.Decode[api.CancelRequest](body)
	if err != nil {
		return r, err
	}
	if (r.ID == "") == (r.Tag == "") {
		return r, request.Invalid(`give either "id" or "tag", as in {"id":"order-42"}`)
	}
	return r, nil
}

// plainID reads the usual body, {"id":"..."} in printable ASCII with no escapes, without the cost
// of the JSON decoder. It returns "" for any other body.
func plainID(body []byte) string {
	id, hasPrefix := bytes.CutPrefix(body, []byte(`{"id":"`))
	id, hasSuffix := bytes.CutSuffix(id, []byte(`"}`))
	needsDecoder := func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }
	if !hasPrefix || !hasSuffix || bytes.ContainsFunc(id, needsDecoder) {
		return ""
	}
	return string(id)
}

// cancelHeaders returns the headers that a publisher would send for the same cancel.
func cancelHeaders(r api.CancelRequest) nats.Header {
	h := nats.Header{}
	header.AddGiven(h, header.Cancel, r.ID)
	header.AddGiven(h, header.CancelTag, r.Tag)
	header.AddGiven(h, header.Hold, r.Hold)
	return h
}

// cancelReply builds the reply to a cancel from the result of writing it. A cancel on all subjects
// can be refused in one partition and fail in another, and then the refusal is reported.
func cancelReply(r api.CancelRequest, answer peer.Answer, err error) ([]byte, error) {
	if answer.Refusal != "" {
		text := answer.Refusal
		if r.Hold != "" {
			text = "the cancel applied, but not its hold: " + text
		}
		return nil, &api.Error{Status: api.Unavailable, Code: problem.TooManyPending, Text: text}
	}
	if err != nil {
		return nil, err
	}
	reply := replyFor(answer, api.Cancelled)
	if r.ID != "" {
		return request.Encode(reply)
	}
	return request.Encode(api.TagReply{Result: reply.Result, Cancelled: answer.Done, TooLate: answer.TooLate})
}

// fastCancelTimeout is how long a fast cancel waits for its answer before it is published again.
const fastCancelTimeout = 100 * time.Millisecond

// fastCancels is the fast path for a cancel on one subject. It starts no goroutine and asks for no
// acknowledgement, because the tracker's answer proves that the entry was stored. Whichever
// goroutine brings the answer also sends the reply.
//
// If no answer comes in time, a timer publishes the cancel again with an acknowledgement, to learn
// what is wrong. The entry's Nats-Msg-Id keeps it from being applied twice.
//
// It is safe for concurrent use.
type fastCancels struct {
	conn     *nats.Conn
	names    names.Deployment
	log      *jetstream.Log
	writer   *logWriter
	answers  *peer.Answers
	runner   *request.Runner
	validate *validator
	now      func() time.Time

	mu sync.Mutex
	// recent holds the cancels of the last fastCancelTimeout or so, answered or not, oldest first.
	recent []*fastCancel
	// timer calls retryUnanswered. It is running whenever recent is not empty.
	timer *time.Timer
}

// fastCancel is one cancel request on the fast path.
type fastCancel struct {
	// ctx is the service's context, which limits a retry.
	ctx       context.Context
	request   api.CancelRequest
	caller    caller
	entry     *nats.Msg
	ask       string
	published time.Time
}

// try publishes a cancel on the fast path, and reports whether it did. If it did not, the caller
// must pass the request to Commands.Cancel, which also explains any mistake in it.
func (f *fastCancels) try(ctx context.Context, from caller, target string, body []byte) bool {
	// A retry is safe only if the log drops duplicates.
	if !f.log.Deduplicates() || names.CheckSubject(target) != nil || !f.validate.isCaptured(target) {
		return false
	}
	if f.log.IsClosed() {
		return false
	}
	r, err := parseCancel(body)
	if err != nil || r.Attempt != (api.Attempt{}) {
		return false
	}
	h := cancelHeaders(r)
	if _, refusal := header.Parse(h, false, f.now()); refusal != nil {
		return false
	}
	if !f.runner.Admit() {
		return false
	}

	c := &fastCancel{
		ctx:     ctx,
		request: r,
		caller:  from,
		entry:   &nats.Msg{Subject: f.names.Publish(target), Header: h},
	}
	c.ask = f.answers.Expect(c.entry, func(answer peer.Answer) { f.finish(c, answer, nil) })
	h[header.MsgID] = h[header.Ask]
	_ = f.conn.PublishMsg(c.entry) // If this fails, no answer comes, and the timer publishes it again.

	f.mu.Lock()
	defer f.mu.Unlock()
	c.published = time.Now()
	f.recent = append(f.recent, c)
	if len(f.recent) == 1 {
		f.timer = time.AfterFunc(fastCancelTimeout, f.retryUnanswered)
	}
	return true
}

// finish replies to a cancel. It is called once, either with the answer or at the end of the retry.
func (f *fastCancels) finish(c *fastCancel, answer peer.Answer, err error) {
	defer f.runner.Finish()
	c.caller.respond(cancelReply(c.request, answer, err))
}

// retryUnanswered drops the cancels that are older than fastCancelTimeout from the list, and starts
// a retry for each of them that has no answer.
func (f *fastCancels) retryUnanswered() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for len(f.recent) > 0 && time.Since(f.recent[0].published) >= fastCancelTimeout {
		c := f.recent[0]
		f.recent = f.recent[1:]
		if arrived := f.answers.Redirect(c.ask); arrived != nil {
			go f.retryWithAck(c, arrived)
		}
	}
	if len(f.recent) == 0 {
		f.recent = nil
		return
	}
	f.timer.Reset(fastCancelTimeout / 2)
}

func (f *fastCancels) retryWithAck(c *fastCancel, arrived <-chan peer.Answer) {
	ctx, stop := context.WithTimeout(c.ctx, request.Timeout)
	defer stop()
	answer, err := f.writer.publishAndWait(ctx, c.entry, arrived)
	f.finish(c, answer, err)
}
