package service

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
)

// schedule stores a message for later delivery, and describes it.
func (c *Commands) schedule(ctx context.Context, target string, r api.ScheduleRequest) (api.Message, error) {
	if r.Body != "" && r.BodyBase64 != nil {
		return api.Message{}, request.Invalid(`both "body" and "body_base64" are given; keep one`)
	}
	if refusal := c.validate.checkAllowed(target); refusal != nil {
		return api.Message{}, refusal
	}
	if err := c.validate.checkCaptured(target); err != nil {
		return api.Message{}, err
	}
	h, err := scheduleHeaders(&r, request.HeaderOf(ctx))
	if err != nil {
		return api.Message{}, err
	}
	if refusal := checkMeaning(h); refusal != nil {
		return api.Message{}, refusal
	}
	header.SeparateRetry(h, target)
	answer, err := c.writer.writeForTarget(ctx, target, h, append(r.BodyBase64, r.Body...))
	if duplicate, isDuplicate := errors.AsType[*duplicateError](err); isDuplicate {
		return c.describeOriginal(ctx, target, duplicate)
	}
	if answer.Message.State == model.Replaced.String() {
		// The state has the result already, so a lookup that fails is no reason to fail the request.
		holder, _ := c.queries.Find(ctx, target, answer.Message.ID)
		answer.Message.Kept = keptInstead(&answer.Message, holder)
	}
	return answer.Message, err
}

// checkMeaning refuses the headers that would not do what the caller means.
func checkMeaning(h nats.Header) *problem.Error {
	// Only the ID is needed. Other mistakes are reported when the entry is written.
	command, _ := header.ParseWithZones(h, true, time.Now(), header.NoZones)
	return cmp.Or(header.CheckIDNotIgnored(h, &command), header.CheckNotForLog(h))
}

// scheduleHeaders returns the headers that a publisher would send for the same request. own has the
// NATS headers of the request itself.
func scheduleHeaders(r *api.ScheduleRequest, own nats.Header) (nats.Header, error) {
	given := nats.Header{}
	maps.Copy(given, r.HeaderLists)
	for name, value := range r.Headers {
		given.Set(name, value)
	}
	for name := range given {
		// Otherwise permission to schedule would also allow cancelling and moving messages.
		if header.IsOwn(name) && !header.IsForTarget(name) {
			return nil, request.Invalid(`header %s: use the request's own fields, not "headers"`, problem.Quote(name))
		}
	}

	h := passedOn(own)
	// A header in the body replaces one of the request, whatever their letter case.
	replaced := map[string]bool{}
	for name := range given {
		replaced[strings.ToLower(name)] = true
	}
	maps.DeleteFunc(h, func(name string, _ []string) bool { return replaced[strings.ToLower(name)] })
	maps.Copy(h, given)
	// The server knows only one spelling of this name.
	msgID := header.Get(h, header.MsgID)
	header.Remove(h, header.MsgID)
	header.AddGiven(h, header.MsgID, msgID)

	r.When.AddTo(h)
	r.Recurrence.AddTo(h)
	r.Retrying.AddTo(h)
	header.AddGiven(h, header.ID, r.ID)
	header.AddGiven(h, header.Tags, strings.Join(r.Tags, ","))
	header.AddGiven(h, header.IfExists, r.IfExists)
	header.AddGiven(h, header.MaxWait, r.MaxWait)
	header.AddGiven(h, header.Expires, r.Expires)
	header.AddGiven(h, header.Delivery, r.Delivery)
	return h, nil
}

// passedOn returns the headers of a request that go into its message: the user's own, those
// for the target, and Nats-Msg-Id. The other Nats- headers are about the request. For example, the server describes a
// caller from another account in Nats-Request-Info.
func passedOn(own nats.Header) nats.Header {
	h := nats.Header{}
	for name, values := range own {
		isServers := strings.HasPrefix(strings.ToLower(name), "nats-") && !strings.EqualFold(name, header.MsgID)
		if !isServers && !header.IsOwn(name) || header.IsForTarget(name) {
			h[name] = values
		}
	}
	return h
}

// describeOriginal describes the earlier message for which the log dropped a repeated request.
func (c *Commands) describeOriginal(ctx context.Context, target string, d *duplicateError) (api.Message, error) {
	id := model.DefaultID(d.seq)
	original, err := c.queries.Find(ctx, target, id)
	if err != nil {
		return api.Message{}, err
	}
	if original == nil {
		return api.Message{}, problem.New(problem.Conflict,
			"%s %s: the log's entry %s had the same one, so nothing was stored. That entry is on another subject, "+
				"is a cancel or a move, or has left the history. If you sent this request before, it was scheduled then; "+
				"if not, give it a %[1]s of its own", header.MsgID, problem.Quote(d.msgID), id)
	}
	original.Duplicate = true
	return *original, nil
}
