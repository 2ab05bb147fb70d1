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

// delayer is one instance of the real binary, in either version. It has the default flags, and is
// used through headers and requests.
type delayer struct {
	bed         *testbed
	sidecar     *process
	httpAddress string
}

func startDelayer(ctx context.Context, bed *testbed) (peer, error) {
	if err := bed.createTarget(ctx, natsjs.StreamConfig{}); err != nil {
		return nil, err
	}
	d, err := startSidecar(ctx, bed)
	if err != nil {
		return nil, err
	}
	return d, d.awaitReady(ctx)
}

// startSidecar starts an instance with some more flags, and does not wait for it to be ready.
func startSidecar(ctx context.Context, bed *testbed, flags ...string) (delayer, error) {
	ports, err := freePorts(ctx, 2)
	if err != nil {
		return delayer{}, err
	}
	httpAddress := loopback + ":" + ports[0]
	url := bed.url
	if bed.link != nil {
		url = bed.link.url
	}
	sidecar := &process{
		path: filepath.Join(bed.options.binDir, "delayer"),
		args: []string{
			"serve", "--no-context",
			"-s", url,
			"--http", httpAddress,
			"--log-level", "error",
			"--replicas", strconv.Itoa(bed.workload.replicas),
		},
	}
	sidecar.args = append(sidecar.args, flags...)
	if bed.peerName == releasedName {
		sidecar.path = bed.options.releasedBinary
	}
	if bed.options.profileDir != "" {
		bed.profilers["delayer"] = loopback + ":" + ports[1]
		sidecar.args = append(sidecar.args, "--pprof", bed.profilers["delayer"])
	}
	if bed.workload.rests {
		sidecar.env = []string{"DELAYER_TRIM_AFTER=" + trimAfter.String()}
	}
	return delayer{bed: bed, sidecar: sidecar, httpAddress: httpAddress}, bed.launch(ctx, sidecar)
}

func (d delayer) awaitReady(ctx context.Context) error {
	return poll(ctx, "the sidecar", func() error {
		_, err := httpGet(ctx, "http://"+d.httpAddress+"/readyz")
		return err
	})
}

func (d delayer) process() *process { return d.sidecar }

func (d delayer) submit(ctx context.Context, jobs jobs) error {
	return d.bed.publishAll(ctx, jobs, func(j job) *nats.Msg {
		return &nats.Msg{Subject: "delay." + j.subject(), Data: j.body(), Header: scheduleHeader(j)}
	})
}

func scheduleHeader(j job) nats.Header {
	h := nats.Header{"Delayer-At": {j.dueText()}, "Delayer-Id": {j.id()}}
	if j.batch.asJSON {
		h.Set("Env", "prod")
	}
	if j.batch.tag != "" {
		h.Set("Delayer-Tags", j.batch.tag)
	}
	return h
}

func (d delayer) cancelAll(ctx context.Context, jobs jobs) error {
	return d.bed.publishAll(ctx, jobs, func(j job) *nats.Msg {
		return &nats.Msg{Subject: "delay." + j.subject(), Header: nats.Header{"Delayer-Cancel": {j.id()}}}
	})
}

func (d delayer) cancel(ctx context.Context, j job) error {
	return d.expect(ctx, "cancel."+j.subject(), `{"id":"`+j.id()+`"}`, `"result":"cancelled"`)
}

func (d delayer) pending(ctx context.Context) (int, error) {
	// A status request waits up to a second for the sidecar to catch up, so this loop does not spin.
	for {
		reply, err := d.request(ctx, "status", "")
		if err != nil {
			return 0, err
		}
		var status struct{ Pending, Lag int }
		if err := json.Unmarshal(reply, &status); err != nil {
			return 0, err
		}
		if status.Lag == 0 {
			return status.Pending, nil
		}
	}
}

// request calls the service API, and turns a reply that reports a failure into an error.
func (d delayer) request(ctx context.Context, endpoint, body string) ([]byte, error) {
	reply, err := d.bed.conn.RequestWithContext(ctx, "delayer.api."+endpoint, []byte(body))
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", endpoint, body, err)
	}
	if reply.Header.Get("Nats-Service-Error-Code") != "" {
		return nil, fmt.Errorf("%s %s: %s", endpoint, body, reply.Data)
	}
	return reply.Data, nil
}

// expect makes a request, and requires that the reply contains a piece of JSON.
func (d delayer) expect(ctx context.Context, endpoint, body, want string) error {
	reply, err := d.request(ctx, endpoint, body)
	if err == nil && !bytes.Contains(reply, []byte(want)) {
		return fmt.Errorf("%s %s: %s lacks %s", endpoint, body, reply, want)
	}
	return err
}
