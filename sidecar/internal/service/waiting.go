package service

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/nats-delayer/delayer/internal/ops/activity"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
	"github.com/nats-delayer/delayer/swap"
)

// This file has what an instance offers while it waits for instances of an older version to stop.

// maxHeldRequests is how many requests an instance holds during the switch between format levels.
const maxHeldRequests = 8192

// WaitingConfig is what [AnswerPeers] needs. Its fields are those of a Config.
type WaitingConfig struct {
	Conn       *nats.Conn
	Names      names.Deployment
	Processors *swap.Manager
	Versions   *swap.VersionStore
	Problems   func() []string
	Meter      *activity.Meter
	Instance   string
	Logger     *slog.Logger
}

// AnswerPeers answers the requests that other instances send to every live instance, for their status and
// about the processors, until the context ends. The instance follows no partition, so it gets no others.
func AnswerPeers(ctx context.Context, c WaitingConfig) error {
	runner := request.NewRunner(c.Conn, c.Logger)
	defer runner.Close()
	listener := &peer.Listener{
		Conn:       c.Conn,
		Names:      c.Names,
		InstanceID: c.Instance,
		Runner:     runner,
		Answers:    peer.NewAnswers(c.Conn, c.Names, c.Instance, c.Logger),
		Partitions: &localPartitions{lookup: func(int) (Partition, bool) { return nil, false }},
		Instance:   &localInstance{manager: c.Processors, versions: c.Versions, meter: c.Meter, problems: c.Problems},
	}
	defer listener.Stop()
	if err := listener.Start(ctx); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// HeldRequests takes users' requests from the moment at which the older instances stop taking them, and
// keeps them until this instance has a Service. Without it, those requests would find no responder.
//
// Get it from HoldRequests, and then call either Forward or Refuse. Both do nothing if it is nil.
type HeldRequests struct {
	subscription *nats.Subscription
	runner       *request.Runner

	mu   sync.Mutex
	held []heldRequest
	// handle is nil until Forward or Refuse is called.
	handle func(*nats.Msg)
}

type heldRequest struct {
	msg     *nats.Msg
	arrived time.Time
}

// HoldRequests joins the queue group of the service API.
func HoldRequests(conn *nats.Conn, deployment names.Deployment, logger *slog.Logger) (*HeldRequests, error) {
	h := &HeldRequests{runner: request.NewRunner(conn, logger)}
	subscription, err := conn.QueueSubscribe(deployment.API(">", ""), micro.DefaultQueueGroup, h.receive)
	if err != nil {
		return nil, err
	}
	h.subscription = subscription
	return h, nil
}

// Forward leaves the queue group, and passes the requests to a service that has been started.
func (h *HeldRequests) Forward(ctx context.Context, to *Service) {
	if h != nil {
		h.letGo(func(msg *nats.Msg) { to.ServeHeld(ctx, msg) })
	}
}

// Refuse leaves the queue group, and tells each request that nothing was changed.
func (h *HeldRequests) Refuse() {
	if h != nil {
		h.letGo(h.refuse)
	}
}

func (h *HeldRequests) receive(msg *nats.Msg) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.handle != nil:
		h.handle(msg)
	case len(h.held) == maxHeldRequests:
		h.refuse(msg)
	default:
		h.held = append(h.held, heldRequest{msg: msg, arrived: time.Now()})
	}
}

// letGo handles the requests that are held, and those still on their way. Only its first call counts.
func (h *HeldRequests) letGo(handle func(*nats.Msg)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.handle != nil {
		return
	}
	h.handle = handle
	_ = h.subscription.Drain() // This fails only on a closed connection.
	for _, r := range h.held {
		// The sender of an old request has given up on it, and may have done something else since.
		if time.Since(r.arrived) > request.Timeout {
			h.refuse(r.msg)
		} else {
			handle(r.msg)
		}
	}
	h.held = nil
}

func (h *HeldRequests) refuse(msg *nats.Msg) { h.runner.Respond(msg.Reply, nil, request.ErrBusy) }
