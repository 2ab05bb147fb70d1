package main

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// delayer is the real binary with its default flags, used through headers and requests.
type delayer struct {
	*stage
	sidecar *process
}

func startDelayer(ctx context.Context, s *stage) (peer, error) {
	if err := s.createTarget(ctx, natsjs.StreamConfig{}); err != nil {
		return nil, err
	}
	ports, err := freePorts(ctx, 2)
	if err != nil {
		return nil, err
	}
	health := loopback + ":" + ports[0]
	args := []string{"serve", "--no-context", "-s", s.url, "--http", health, "--log-level", "error", "--replicas", strconv.Itoa(s.replicas)}
	if s.profiles != "" {
		s.profilers["delayer"] = loopback + ":" + ports[1]
		args = append(args, "--pprof", s.profilers["delayer"])
	}
	sidecar, err := s.spawn(ctx, filepath.Join(s.bin, "delayer"), args...)
	if err != nil {
		return nil, err
	}
	return delayer{s, sidecar}, poll(ctx, "the sidecar", func() error {
		_, err := fetch(ctx, "http://"+health+"/readyz")
		return err
	})
}

func (d delayer) holder() *process { return d.sidecar }

func (d delayer) submit(ctx context.Context, jobs jobs) error {
	return d.publishAll(ctx, jobs, func(j job) *nats.Msg {
		return &nats.Msg{Subject: "delay." + j.subject(), Data: j.body(), Header: nats.Header{"Delayer-At": {j.dueText()}, "Delayer-Id": {j.id()}}}
	})
}

func (d delayer) cancelAll(ctx context.Context, jobs jobs) error {
	return d.publishAll(ctx, jobs, func(j job) *nats.Msg {
		return &nats.Msg{Subject: "delay." + j.subject(), Header: nats.Header{"Delayer-Cancel": {j.id()}}}
	})
}

func (d delayer) cancel(ctx context.Context, j job) error {
	reply, err := d.conn.RequestWithContext(ctx, "delayer.api.cancel."+j.subject(), []byte(`{"id":"`+j.id()+`"}`))
	if err == nil && string(reply.Data) != `{"result":"cancelled"}` {
		return fmt.Errorf("cancelling %s: %s", j.id(), reply.Data)
	}
	return err
}

func (d delayer) pending(ctx context.Context) (int, error) {
	for {
		reply, err := d.conn.RequestWithContext(ctx, "delayer.api.status", nil)
		if err != nil {
			return 0, err
		}
		var status struct{ Pending, Lag int }
		// A status waits a second for the sidecar to catch up, so this does not spin.
		if err := json.Unmarshal(reply.Data, &status); err != nil || status.Lag == 0 {
			return status.Pending, err
		}
	}
}
