package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestARefusedMessageIsDeadLetteredWholeAndOnce(t *testing.T) {
	r, first := running(t)
	dead := r.Watch("DELAYER_DEAD")
	r.Publish("a.b", "good", inHour, "Delayer-Id:x")
	r.Publish("a.b", "bad", "Delayer-In:900", "Delayer-Id:x", "Mine:1", "Nats-Expected-Stream:DELAYER_LOG")

	letter := dead.Next()
	rig.Equal(t, "subject and body", letter.Subject+" "+string(letter.Data), "delayer.dead.a.b bad")
	for name, want := range map[string]string{
		"Delayer-In": "900", "Delayer-Id": "x", "Mine": "1", "Delayer-Error-Original-Nats-Expected-Stream": "DELAYER_LOG",
		"Delayer-Error-Code": "bad_duration",
		"Delayer-Error":      `Delayer-In "900": the number has no unit; add one, as in 900s or 900ms`,
	} {
		rig.Equal(t, name, letter.Header.Get(name), want)
	}
	rig.Equal(t, "the pending message with the same ID", r.Get("a.b", "x").State, client.StatePending)

	first.Stop()
	r.Sidecar(sidecar.Config{})
	r.Publish("a.b", "no headers")
	dead.Expect("no headers")
}

func TestATargetThatIsNoSubjectOrIsReservedIsDeadLettered(t *testing.T) {
	r := bare(t)
	for index := range 2 {
		r.Sidecar(sidecar.Config{InstanceIndexes: []int{index}, InstanceCount: 2})
	}
	dead := r.Watch("DELAYER_DEAD")
	for _, target := range []string{
		"a.*",
		"a.>",
		strings.Repeat("x", 3900),
		"$JS.API.STREAM.DELETE.ORDERS",
		"_INBOX.x",
		"delay.a",
		"$KV.flags.x",
	} {
		r.Publish(target, target, now)
		letter := dead.Next()
		rig.Equal(t, "letter", letter.Header.Get("Delayer-Error-Code")+string(letter.Data), "bad_target"+target)
		rig.Contains(t, letter.Subject+letter.Header.Get("Delayer-Error-Target"), target)
	}
}

func TestTheLargestMessageThatTheLogTakesCanBeDeliveredOrDeadLettered(t *testing.T) {
	r, _ := running(t)
	r.Stream(orders)
	largest := strings.Repeat("x", int(r.Conn.MaxPayload())-8<<10-len("NATS/1.0\r\nDelayer-In: 0s\r\n\r\n"))
	r.Publish("orders.a", largest, now)
	rig.Equal(t, "delivered", len(r.Watch("ORDERS").Next().Data), len(largest))
	r.Publish("orders.a", largest, "Delayer-In:??")
	rig.Equal(t, "dead-lettered", len(r.Watch("DELAYER_DEAD").Next().Data), len(largest))

	if _, err := r.Client.Schedule(r.Ctx(), "orders.a", []byte(largest+"x"), client.In(0)); !errors.Is(err, client.ErrInvalid) {
		t.Fatalf("one byte more gave %v", err)
	}
}

func TestHeadersTooLargeToAddToStillReachTheDeadLetters(t *testing.T) {
	r, _ := running(t)
	r.Stream(orders)
	huge := strings.Repeat("h", 65_490)
	r.Publish("orders.a", "body", now, "Huge:"+huge)
	seq := rig.Must(r.Watch("DELAYER_DEAD").Next().Metadata())(t).Sequence.Stream

	var letter struct {
		Code, Body string
		Headers    nats.Header
	}
	rig.Must(0, json.Unmarshal([]byte(r.CLI(0, "dead", "show", strconv.FormatUint(seq, 10), "--json")), &letter))(t)
	if letter.Code != "too_large" || letter.Body != "body" || letter.Headers.Get("Huge") != huge {
		t.Fatalf("got %.200v", letter)
	}
}

// Some clients allow a line feed in a header's value. nats.go then drops all of the message's headers.
func TestHeadersThatCannotBeDecodedAreKeptAndTheirCancelApplies(t *testing.T) {
	r, _ := running(t)
	r.Publish("a", "", inHour, "Delayer-Id:x")
	raw := rig.Must((&net.Dialer{}).DialContext(r.Ctx(), "tcp", r.Server.Addr().String()))(t)
	defer func() { _ = raw.Close() }()
	const headers = "NATS/1.0\r\nDelayer-In: 0s\r\nTrace: first\nsecond\r\nDelayer-Cancel: x\r\n\r\n"
	rig.Must(fmt.Fprintf(raw, "CONNECT {\"headers\":true}\r\nHPUB delay.a %d %d\r\n%sbody\r\n", len(headers), len(headers)+4, headers))(t)

	r.Watch("DELAYER_DEAD").Next()
	rig.Contains(t, r.CLI(0, "dead", "show", "1"), "bad_header", "Trace: first", "second", "Delayer-In: 0s", "body")
	rig.Equal(t, "state", r.Get("a", "x").State, client.StateCancelled)
}
