package client

import (
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

func TestAHeaderIsSentInASpellingThatTheFirstReleaseReads(t *testing.T) {
	deployment, err := names.New("", "")
	if err != nil {
		t.Fatal(err)
	}
	c := &Client{names: deployment}
	msg := &nats.Msg{Subject: "reports", Header: nats.Header{header.In: {"0:15:00"}}}
	entry, _, err := c.scheduleEntry(msg, nil)
	if err != nil {
		t.Fatal(err)
	}
	if sent, given := entry.Header.Get(header.In), msg.Header.Get(header.In); sent != "15m0s" || given != "0:15:00" {
		t.Errorf("%q was sent, and the caller's message has %q", sent, given)
	}
}
