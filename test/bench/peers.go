package main

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

const (
	delayerName = "delayer"
	builtInName = "built-in scheduler"
	plainName   = "plain publishing"
)

var peers = []peer{delayer{}, builtIn{}, plain{}}

// peer is one way to get a message into the target stream at its due time.
type peer interface {
	name() string
	start(context.Context, *stage) error
	// message is what to publish for a job: ahead of its due time if schedules, or else at it.
	message(job) *nats.Msg
	schedules() bool
}

func (s *stage) createTarget(ctx context.Context, config natsjs.StreamConfig) (err error) {
	config.Name, config.Subjects, config.Storage = "TARGET", append(config.Subjects, targetFilter), natsjs.FileStorage
	s.target, err = s.js.CreateStream(ctx, config)
	return err
}

type delayer struct{}

func (delayer) name() string    { return delayerName }
func (delayer) schedules() bool { return true }

func (delayer) start(ctx context.Context, s *stage) error {
	port, err := freePort(ctx)
	if err != nil {
		return err
	}
	address := "127.0.0.1:" + port
	if err := s.spawn(ctx, "delayer", "serve", "--no-context", "-s", s.url, "--http", address, "--log-level", "warn"); err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/readyz", nil)
	if err != nil {
		return err
	}
	if err := poll(ctx, func() bool {
		response, err := http.DefaultClient.Do(request)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	}); err != nil {
		return err
	}
	return s.createTarget(ctx, natsjs.StreamConfig{})
}

func (delayer) message(j job) *nats.Msg {
	return &nats.Msg{Subject: "delay." + j.subject(), Data: j.body(), Header: nats.Header{
		"Delayer-At": {j.dueText()}, "Delayer-Id": {j.id()},
	}}
}

// builtIn is nats-server's own scheduler. A schedule needs a subject of its own, in the target's stream.
type builtIn struct{}

func (builtIn) name() string    { return builtInName }
func (builtIn) schedules() bool { return true }

func (builtIn) start(ctx context.Context, s *stage) error {
	return s.createTarget(ctx, natsjs.StreamConfig{Subjects: []string{"schedule.>"}, AllowMsgSchedules: true})
}

func (builtIn) message(j job) *nats.Msg {
	return &nats.Msg{Subject: "schedule." + j.id(), Data: j.body(), Header: nats.Header{
		"Nats-Schedule": {"@at " + j.dueText()}, "Nats-Schedule-Target": {j.subject()},
	}}
}

// plain is the limit: a publisher that has the messages in memory, and sends delayer's headers.
type plain struct{}

func (plain) name() string    { return plainName }
func (plain) schedules() bool { return false }

func (plain) start(ctx context.Context, s *stage) error {
	return s.createTarget(ctx, natsjs.StreamConfig{})
}

func (plain) message(j job) *nats.Msg {
	return &nats.Msg{Subject: j.subject(), Data: j.body(), Header: nats.Header{
		"Delayer-Id": {j.id()}, "Delayer-Due": {j.dueText()},
		"Nats-Msg-Id": {"DELAYER-" + strconv.Itoa(j.number) + "-" + strconv.FormatInt(time.Now().UnixNano(), 36)},
	}}
}
