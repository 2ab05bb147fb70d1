package builtin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/swap"
)

type request struct {
	conn    *nats.Conn
	subject string
	slots   *semaphore.Weighted
}

func newRequest(env processing.Env, v conf.Value) (swap.Processor, error) {
	fields, err := v.Fields("subject", "concurrency")
	if err != nil {
		return nil, err
	}
	p := &request{}
	if env.JetStream != nil {
		p.conn = env.JetStream.Conn()
	}
	if p.subject, err = fields["subject"].Text(); err != nil {
		return nil, fields["subject"].Errorf("give the subject that your service answers on")
	}
	if refusal := env.Names.CheckAllowed(p.subject, nil); refusal != nil {
		return nil, fields["subject"].Errorf("use a subject of your own with no wildcard, which does not begin with $, _ or the prefix")
	}
	concurrency, err := fields["concurrency"].Int(64, 1, 1024)
	p.slots = semaphore.NewWeighted(int64(concurrency))
	return p, err
}

func (p *request) Process(ctx context.Context, msg *swap.Message) (bool, error) {
	if p.conn == nil {
		return false, errNoServer
	}
	raw, err := api.Call[json.RawMessage](ctx, p.conn, p.subject, api.ProcessRequest{
		Subject: msg.Subject, ID: msg.ID, Tags: msg.Tags, Due: msg.Due, DryRun: msg.DryRun, Content: api.ContentOf(msg.Header, msg.Body),
	})
	var syntax *json.SyntaxError
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return false, fmt.Errorf("no service answers on %s", p.subject)
	case errors.As(err, &syntax):
		return false, fmt.Errorf(`the reply on %s is not JSON; send one like {"action":"keep"}`, p.subject)
	case err != nil:
		return false, fmt.Errorf("asking %s: %w", p.subject, err)
	}
	var reply api.ProcessReply
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&reply); err != nil {
		return false, fmt.Errorf(`the reply on %s: %s; send one like {"action":"keep"}`, p.subject, strings.TrimPrefix(err.Error(), "json: "))
	}
	return obey(&reply, msg)
}

func obey(reply *api.ProcessReply, msg *swap.Message) (keep bool, _ error) {
	switch conf.Normal(reply.Action) {
	case "drop":
		return false, nil
	case "defer":
		h := nats.Header{}
		reply.AddTo(h)
		command, refusal := header.Parse(h, false, msg.Now)
		if refusal != nil {
			return false, fmt.Errorf(`the reply's "in" or "at": %w`, refusal)
		}
		return false, swap.Defer(command.Due)
	case "keep":
		return true, rewrite(reply, msg)
	}
	return false, fmt.Errorf(`the reply's "action" is %s; use keep, drop or defer`, problem.Quote(reply.Action))
}

func rewrite(reply *api.ProcessReply, msg *swap.Message) error {
	var names []string
	for name, value := range reply.Headers {
		if err := checkHeaderName(name); err != nil {
			return err
		}
		if names = append(names, name); value != nil {
			if err := checkHeaderValue(name, *value); err != nil {
				return err
			}
		}
	}
	switch {
	case reply.Body != nil && reply.BodyBase64 != nil:
		return errors.New(`the reply has both "body" and "body_base64"; keep one`)
	case reply.Body != nil:
		msg.Body = []byte(*reply.Body)
	case reply.BodyBase64 != nil:
		msg.Body = reply.BodyBase64
	}
	msg.Subject = cmp.Or(reply.Subject, msg.Subject)
	header.Remove(msg.Header, names...)
	for name, value := range reply.Headers {
		if value != nil {
			msg.Header[name] = []string{*value}
		}
	}
	return nil
}

func (p *request) Slots() *semaphore.Weighted { return p.slots }
