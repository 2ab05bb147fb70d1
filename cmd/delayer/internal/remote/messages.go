package remote

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/natsx/denial"
	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// Settings returns the settings of a running sidecar.
func (d *Deployment) Settings(ctx context.Context) (api.SettingsReply, error) {
	return Ask[api.SettingsReply](ctx, d, api.Settings, "", struct{}{})
}

// Status returns the deployment's status. If no sidecar is running, the error says why the last
// sidecar stopped, provided that it left a reason and this login may read it.
func (d *Deployment) Status(ctx context.Context) (api.StatusReply, error) {
	status, err := Ask[api.StatusReply](ctx, d, api.Status, "", struct{}{})
	if !errors.Is(err, nats.ErrNoResponders) {
		return status, err
	}
	if reason := d.lastStopReason(ctx); reason != "" {
		return status, fmt.Errorf("no sidecar answers; %s", reason)
	}
	return status, fmt.Errorf(`%w; if a sidecar should be running, "delayer doctor" looks for the cause`, err)
}

// lastStopReason returns the reason that the last sidecar stopped, or "" if that cannot be read.
func (d *Deployment) lastStopReason(ctx context.Context) string {
	ctx, stop := context.WithTimeout(ctx, 2*time.Second)
	defer stop()
	js, err := d.Conn.JetStream()
	if err != nil {
		return ""
	}
	reason, _ := marker.LastStop(ctx, js, d.Names)
	return reason
}

// ParseTarget trims and checks a SUBJECT argument.
func (d *Deployment) ParseTarget(arg string) (string, error) {
	target := header.Trim(arg)
	if refusal := d.Names.CheckTarget(target); refusal != nil {
		return "", refusal
	}
	return target, nil
}

// Schedule checks a message's target, and stores the message in the log.
func (d *Deployment) Schedule(ctx context.Context, msg *nats.Msg) (client.Receipt, error) {
	if err := d.checkAllowed(ctx, msg.Subject); err != nil {
		return client.Receipt{}, err
	}
	ctx, stop := d.WithTimeout(ctx)
	defer stop()
	return d.Client.ScheduleMsg(ctx, msg)
}

// outcomeTimeout is how long Outcome waits for a sidecar that is slow or behind.
const outcomeTimeout = 2 * time.Second

// Outcome describes the message of a receipt. It returns nil if no sidecar answers quickly, or if this login may
// not ask. Unlike the client, it does not wait for a sidecar to start.
func (d *Deployment) Outcome(ctx context.Context, receipt client.Receipt) *client.Message {
	ctx, stop := context.WithTimeout(ctx, outcomeTimeout)
	defer stop()
	d.LeaveDenialsToClient()
	var message client.Message
	isOwn := denial.OfPublish(d.Names.API(api.Get, ""))
	err := denial.Unless(ctx, d.Conn.Conn, isOwn, func(ctx context.Context) (err error) {
		request := api.GetRequest{ID: model.DefaultID(receipt.Seq)}
		message, err = Ask[client.Message](ctx, d, api.Get, receipt.Subject, request)
		return err
	})
	if err != nil {
		return nil
	}
	return &message
}

// checkAllowed checks a target against a running sidecar's --allow-targets. If no sidecar answers
// quickly, it accepts the target, which is checked again when a sidecar reads the log.
func (d *Deployment) checkAllowed(ctx context.Context, target string) error {
	ctx, stop := context.WithTimeout(ctx, time.Second)
	defer stop()
	if settings, err := d.Settings(ctx); err == nil {
		if refusal := d.Names.CheckAllowed(target, settings.AllowTargets); refusal != nil {
			return refusal
		}
	}
	return nil
}

// List returns up to limit pending messages, from as many pages as that takes.
func (d *Deployment) List(ctx context.Context, request api.ListRequest, limit int) (api.ListReply, error) {
	// A subject with no wildcard goes in the request's own subject, where permissions apply to it.
	target := ""
	if names.CheckSubject(request.Subject) == nil {
		target = request.Subject
		request.Subject = ""
		if _, err := d.ParseTarget(target); err != nil {
			return api.ListReply{}, err
		}
	}
	list := api.ListReply{Messages: []api.Message{}}
	for {
		request.Limit = min(limit-len(list.Messages), api.MaxPage)
		page, err := Ask[api.ListReply](ctx, d, api.List, target, request)
		if err != nil {
			return api.ListReply{}, err
		}
		list.Messages = append(list.Messages, page.Messages...)
		list.Next = page.Next
		if page.Next == "" || len(list.Messages) >= limit {
			return list, nil
		}
		request.After = page.Next
	}
}
