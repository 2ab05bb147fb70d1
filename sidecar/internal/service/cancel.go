package service

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

func (s *Service) cancel(ctx context.Context, target string, body []byte) ([]byte, error) {
	r, h, err := cancelEntry(body)
	var a answer
	switch {
	case err != nil:
	case target != "":
		a, err = s.submitTo(ctx, target, h, nil)
	case r.ID != "":
		err = badRequest("an ID is a name within one subject; send the request to %s", s.Names.API(api.Cancel, "<subject>"))
	default:
		a, err = s.submitEverywhere(ctx, h)
	}
	return cancelReply(r, a, err)
}

func cancelEntry(body []byte) (r api.CancelRequest, h nats.Header, err error) {
	if r.ID = plainID(body); r.ID == "" {
		r, err = decode[api.CancelRequest](body)
	}
	if err == nil && (r.ID == "") == (r.Tag == "") {
		err = badRequest(`give either "id" or "tag", as in {"id":"order-42"}`)
	}
	h = nats.Header{}
	header.AddGiven(h, header.Cancel, r.ID)
	header.AddGiven(h, header.CancelTag, r.Tag)
	header.AddGiven(h, header.Hold, r.Hold)
	return r, h, err
}

// plainID reads the usual body, which spares it the JSON decoder. It is "" for any other.
func plainID(body []byte) string {
	id, begins := bytes.CutPrefix(body, []byte(`{"id":"`))
	id, ends := bytes.CutSuffix(id, []byte(`"}`))
	if !begins || !ends || bytes.ContainsFunc(id, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		return ""
	}
	return string(id)
}

func cancelReply(r api.CancelRequest, a answer, err error) ([]byte, error) {
	switch {
	case a.Refusal != "" && r.Hold == "":
		return nil, &api.Error{Status: api.Unavailable, Code: problem.TooManyPending, Text: a.Refusal}
	case a.Refusal != "":
		return nil, &api.Error{Status: api.Unavailable, Code: problem.TooManyPending, Text: "the cancel applied, but not its hold: " + a.Refusal}
	case r.ID != "":
		return encode(a.reply(api.Cancelled), err)
	}
	return encode(api.TagReply{Result: a.reply(api.Cancelled).Result, Cancelled: a.Done, TooLate: a.TooLate}, err)
}

// offerPatience is how long a cancel that was offered may go unanswered.
const offerPatience = 100 * time.Millisecond

// offers are the cancels that were published lately, oldest first.
type offers struct {
	mu   sync.Mutex
	list []offer
	// overdue runs while there are any.
	overdue *time.Timer
}

type offer struct {
	at     time.Time
	ask    string
	insist func(arrived <-chan answer)
}

// offerCancel is the short way for a cancel on one subject, with no goroutine and no acknowledgement:
// its answer is proof enough that it was stored. If none comes it is published again, to learn why not,
// and its Nats-Msg-Id keeps it from applying twice. It reports false if the request must go the long way.
func (s *Service) offerCancel(ctx context.Context, replyTo, target string, body []byte) bool {
	r, h, err := cancelEntry(body)
	if err != nil || !s.Log.Deduplicates() || names.CheckSubject(target) != nil || !names.MatchAny(s.Settings.Subjects, target) {
		return false
	}
	if _, err := header.Parse(h, false, s.now()); err != nil || !s.admit() {
		return false
	}
	finish := func(a answer, err error) {
		defer s.release()
		reply, err := cancelReply(r, a, err)
		s.respond(replyTo, reply, err)
	}
	msg := &nats.Msg{Subject: s.Names.Publish(target), Header: h}
	ask := s.expect(msg, func(a answer) { finish(a, nil) })
	h[header.MsgID] = h[header.Ask]
	_ = s.conn.PublishMsg(msg) // if it is lost, it is published again

	s.offers.mu.Lock()
	defer s.offers.mu.Unlock()
	s.offers.list = append(s.offers.list, offer{time.Now(), ask, func(arrived <-chan answer) {
		ctx, stop := context.WithTimeout(ctx, requestTimeout)
		defer stop()
		finish(s.confirm(ctx, msg, arrived))
	}})
	if len(s.offers.list) == 1 {
		s.offers.overdue = time.AfterFunc(offerPatience, s.insist)
	}
	return true
}

func (s *Service) insist() {
	o := &s.offers
	o.mu.Lock()
	defer o.mu.Unlock()
	for ; len(o.list) > 0 && time.Since(o.list[0].at) >= offerPatience; o.list = o.list[1:] {
		if arrived := s.answers.redirect(o.list[0].ask); arrived != nil {
			go o.list[0].insist(arrived)
		}
	}
	if len(o.list) > 0 {
		o.overdue.Reset(offerPatience / 2)
	} else {
		o.list = nil
	}
}
