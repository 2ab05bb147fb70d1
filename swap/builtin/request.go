package builtin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/swap"
)

const (
	defaultConcurrency = 64
	maxConcurrency     = 1024
	// largeBodyBytes is the size from which requests are written one at a time.
	largeBodyBytes = 32 << 10
)

// requestProcessor asks a service over NATS what to do with each message.
type requestProcessor struct {
	// inbox is nil in a dry run that has no server.
	inbox       *api.Inbox
	subject     string
	concurrency int
	// largeTurn is held while a large request is being encoded and written. Barriers and records use the same
	// connection, and would otherwise wait for all such requests.
	largeTurn *semaphore.Weighted
}

func newRequest(env processing.Env, settings conf.Value) (swap.Processor, error) {
	fields, err := settings.Fields("subject", "concurrency")
	if err != nil {
		return nil, err
	}
	subject, err := fields["subject"].Text()
	if err != nil {
		return nil, fields["subject"].Errorf("give the subject that your service answers on")
	}
	if refusal := env.Names.CheckAllowed(subject, nil); refusal != nil {
		return nil, fields["subject"].Errorf(
			"use a subject of your own with no wildcard, which does not begin with $, _ or the prefix")
	}
	concurrency, err := fields["concurrency"].Int(defaultConcurrency, 1, maxConcurrency)
	if err != nil {
		return nil, err
	}

	p := &requestProcessor{
		subject:     subject,
		concurrency: concurrency,
		largeTurn:   semaphore.NewWeighted(1),
	}
	if env.JetStream != nil {
		p.inbox = api.NewInbox(env.JetStream.Conn())
	}
	return p, nil
}

// Concurrency returns the most requests that may be under way at once.
func (p *requestProcessor) Concurrency() int { return p.concurrency }

// Close stops listening for replies.
func (p *requestProcessor) Close() error {
	if p.inbox != nil {
		p.inbox.Close()
	}
	return nil
}

func (p *requestProcessor) Process(ctx context.Context, msg *swap.Message) (bool, error) {
	return p.Send(ctx, msg).Process(ctx, msg)
}

// Send sends a message to the service. The processor that it returns waits for the reply, and does what that says.
func (p *requestProcessor) Send(ctx context.Context, msg *swap.Message) swap.Processor {
	pending, err := p.publish(ctx, msg)
	return swap.ProcessorFunc(func(ctx context.Context, msg *swap.Message) (bool, error) {
		if err != nil {
			return false, err
		}
		reply, err := p.awaitReply(ctx, pending)
		if err != nil {
			return false, err
		}
		return obey(reply, msg)
	})
}

// obey does what a reply says to a message.
func obey(reply *api.ProcessReply, msg *swap.Message) (keep bool, err error) {
	switch conf.Normal(reply.Action) {
	case "keep":
		return true, applyChanges(reply, msg)
	case "drop":
		return false, nil
	case "defer":
		until, err := deferralTime(reply, msg.Now)
		if err != nil {
			return false, err
		}
		return false, swap.Defer(until)
	default:
		return false, fmt.Errorf(`the reply's "action" is %w; use keep, drop or defer`, foreign(problem.Quote(reply.Action)))
	}
}

// publish sends the request for a message.
func (p *requestProcessor) publish(ctx context.Context, msg *swap.Message) (api.Pending, error) {
	if p.inbox == nil {
		return api.Pending{}, errNoServer
	}
	if len(msg.Body) >= largeBodyBytes {
		if err := p.largeTurn.Acquire(ctx, 1); err != nil {
			return api.Pending{}, err
		}
		defer p.largeTurn.Release(1)
	}
	pending, err := api.Send(p.inbox, p.subject, api.ProcessRequest{
		Subject: msg.Subject,
		ID:      msg.ID,
		Tags:    msg.Tags,
		Due:     msg.Due,
		DryRun:  msg.DryRun,
		Shadow:  msg.Shadow,
		Content: api.ContentOf(msg.Header, msg.Body),
	})
	if err != nil {
		return api.Pending{}, p.explain(err)
	}
	return pending, nil
}

// explain words the failure of a request.
func (p *requestProcessor) explain(err error) error {
	if errors.Is(err, nats.ErrNoResponders) {
		return fmt.Errorf("no service answers on %s", p.subject)
	}
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		err = &processing.ForeignError{Err: refusal}
	}
	return fmt.Errorf("asking %s: %w", p.subject, err)
}

// awaitReply returns the service's reply to a request.
func (p *requestProcessor) awaitReply(ctx context.Context, pending api.Pending) (*api.ProcessReply, error) {
	raw, err := pending.Await(ctx)
	if err != nil {
		return nil, p.explain(err)
	}
	if !json.Valid(raw) {
		return nil, fmt.Errorf(`the reply on %s is not JSON; send one like {"action":"keep"}`, p.subject)
	}

	// A misspelled field is an error, so that a change that the service asked for is never ignored.
	reply, err := api.DecodeObject[api.ProcessReply](raw)
	if err != nil && !errors.Is(err, api.ErrTextAfterObject) {
		cause := strings.TrimPrefix(err.Error(), "json: ")
		return nil, fmt.Errorf(`the reply on %s: %w; send one like {"action":"keep"}`, p.subject, foreign(cause))
	}
	return &reply, nil
}

// foreign marks text that has a part of the service's reply, which may repeat the body.
func foreign(text string) error {
	return &processing.ForeignError{Err: errors.New(text)}
}

// deferralTime returns the time that a reply defers its message to. The reply's fields are read as
// the headers of the same names would be.
func deferralTime(reply *api.ProcessReply, now time.Time) (time.Time, error) {
	headers := nats.Header{}
	reply.AddTo(headers)
	command, refusal := header.Parse(headers, false, now)
	if refusal != nil {
		return time.Time{}, fmt.Errorf(`the reply's "in" or "at": %w`, foreign(refusal.Text))
	}
	return command.Due, nil
}

// applyChanges makes all the changes that a reply asks for, or none if any of them is invalid.
func applyChanges(reply *api.ProcessReply, msg *swap.Message) error {
	if err := checkChanges(reply); err != nil {
		return err
	}
	if reply.Subject != "" {
		msg.Subject = reply.Subject
	}
	if reply.Body != nil {
		msg.Body = []byte(*reply.Body)
	}
	if reply.BodyBase64 != nil {
		msg.Body = reply.BodyBase64
	}
	// Every header that the reply names is removed, in any letter case. A null value leaves it out.
	var named []string
	for name := range reply.Headers {
		named = append(named, name)
	}
	header.Remove(msg.Header, named...)
	for name, value := range reply.Headers {
		if value != nil {
			msg.Header[name] = []string{*value}
		}
	}
	return nil
}

func checkChanges(reply *api.ProcessReply) error {
	for name, value := range reply.Headers {
		if err := checkHeaderName(name); err != nil {
			return foreign(err.Error())
		}
		if value == nil {
			continue
		}
		if err := checkHeaderValue(name, *value); err != nil {
			return foreign(err.Error())
		}
	}
	if reply.Body != nil && reply.BodyBase64 != nil {
		return errors.New(`the reply has both "body" and "body_base64"; keep one`)
	}
	return nil
}
