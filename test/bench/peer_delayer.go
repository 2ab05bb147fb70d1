package main

import (
	"bytes"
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
	health  string
}

func startDelayer(ctx context.Context, s *stage) (peer, error) {
	if err := s.createTarget(ctx, natsjs.StreamConfig{}); err != nil {
		return nil, err
	}
	d, err := s.startSidecar(ctx)
	if err != nil {
		return nil, err
	}
	return d, d.awaitReady(ctx)
}

func (s *stage) startSidecar(ctx context.Context) (delayer, error) {
	ports, err := freePorts(ctx, 2)
	if err != nil {
		return delayer{}, err
	}
	health := loopback + ":" + ports[0]
	args := []string{"serve", "--no-context", "-s", s.url, "--http", health, "--log-level", "error", "--replicas", strconv.Itoa(s.replicas)}
	if s.profiles != "" {
		s.profilers["delayer"] = loopback + ":" + ports[1]
		args = append(args, "--pprof", s.profilers["delayer"])
	}
	var env []string
	if s.rests {
		env = []string{"DELAYER_TRIM_AFTER=" + trimAfter.String()}
	}
	sidecar, err := s.launch(ctx, &process{path: filepath.Join(s.bin, "delayer"), args: args, env: env})
	return delayer{s, sidecar, health}, err
}

func (d delayer) awaitReady(ctx context.Context) error {
	return poll(ctx, "the sidecar", func() error {
		_, err := fetch(ctx, "http://"+d.health+"/readyz")
		return err
	})
}

func (d delayer) holder() *process { return d.sidecar }

func (d delayer) submit(ctx context.Context, jobs jobs) error {
	return d.publishAll(ctx, jobs, func(j job) *nats.Msg {
		return &nats.Msg{Subject: "delay." + j.subject(), Data: j.body(), Header: scheduleHeader(j)}
	})
}

func scheduleHeader(j job) nats.Header {
	h := nats.Header{"Delayer-At": {j.dueText()}, "Delayer-Id": {j.id()}}
	if j.batch.asJSON {
		h.Set("Env", "prod")
	}
	return h
}

func (d delayer) cancelAll(ctx context.Context, jobs jobs) error {
	return d.publishAll(ctx, jobs, func(j job) *nats.Msg {
		return &nats.Msg{Subject: "delay." + j.subject(), Header: nats.Header{"Delayer-Cancel": {j.id()}}}
	})
}

func (d delayer) cancel(ctx context.Context, j job) error {
	return d.expect(ctx, "cancel."+j.subject(), `{"id":"`+j.id()+`"}`, `"result":"cancelled"`)
}

func (d delayer) pending(ctx context.Context) (int, error) {
	for {
		reply, err := d.ask(ctx, "status", "")
		if err != nil {
			return 0, err
		}
		var status struct{ Pending, Lag int }
		// A status waits a second for the sidecar to catch up, so this does not spin.
		if err := json.Unmarshal(reply, &status); err != nil || status.Lag == 0 {
			return status.Pending, err
		}
	}
}

// ask makes a request of the service API, whose failures come as replies.
func (d delayer) ask(ctx context.Context, endpoint, body string) ([]byte, error) {
	reply, err := d.conn.RequestWithContext(ctx, "delayer.api."+endpoint, []byte(body))
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", endpoint, body, err)
	}
	if reply.Header.Get("Nats-Service-Error-Code") != "" {
		return nil, fmt.Errorf("%s %s: %s", endpoint, body, reply.Data)
	}
	return reply.Data, nil
}

// expect requires a piece of JSON in the reply.
func (d delayer) expect(ctx context.Context, endpoint, body, want string) error {
	reply, err := d.ask(ctx, endpoint, body)
	if err == nil && !bytes.Contains(reply, []byte(want)) {
		return fmt.Errorf("%s %s: %s lacks %s", endpoint, body, reply, want)
	}
	return err
}
