package e2e

import (
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// mqttSubscriber is enough of an MQTT 3.1.1 client to receive short messages at QoS 0.
type mqttSubscriber struct {
	t    *testing.T
	conn net.Conn
}

func subscribeByMQTT(t *testing.T, port int, filter string) *mqttSubscriber {
	t.Helper()
	conn := rig.Must((&net.Dialer{}).DialContext(t.Context(), "tcp", fmt.Sprint("127.0.0.1:", port)))(t)
	t.Cleanup(func() { _ = conn.Close() })
	rig.Must(0, conn.SetDeadline(time.Now().Add(rig.Timeout)))(t)
	m := &mqttSubscriber{t: t, conn: conn}
	const connect, subscribe = 0x10, 0x82
	m.request(connect, "\x00\x04MQTT\x04\x02\x00\x00\x00\x01c")
	m.request(subscribe, fmt.Sprintf("\x00\x01\x00%c%s\x00", len(filter), filter))
	return m
}

func (m *mqttSubscriber) request(kind byte, packet string) {
	rig.Must(m.conn.Write(append([]byte{kind, byte(len(packet))}, packet...)))(m.t)
	m.read()
}

func (m *mqttSubscriber) read() []byte {
	head := make([]byte, 2)
	rig.Must(io.ReadFull(m.conn, head))(m.t)
	packet := make([]byte, head[1])
	rig.Must(io.ReadFull(m.conn, packet))(m.t)
	return packet
}

// next returns the body of the next message.
func (m *mqttSubscriber) next() string {
	packet := m.read()
	return string(packet[2+packet[1]:])
}

// nats-server passes a trace-only message on to MQTT subscribers.
func TestAnMQTTSubscriberGetsNoProbe(t *testing.T) {
	t.Parallel()
	port := rig.FreePort(t)
	parsed := parseConfig(t, `no_auth_user: u
		accounts {HOME: {jetstream: enabled, users: [{user: u, password: p}], mappings: {old: orders.a}}}`)
	r := rig.New(t, func(o *server.Options) {
		o.ServerName = "with-mqtt"
		o.MQTT = server.MQTTOpts{Host: "127.0.0.1", Port: port}
		o.Accounts, o.Users, o.NoAuthUser = parsed.Accounts, parsed.Users, parsed.NoAuthUser
	})
	devices := subscribeByMQTT(t, port, "+/lamp")
	fullStream(r)
	r.Sidecar(onePartition)

	r.Publish("nobody", "", now, "Delayer-Id:x")
	rig.Contains(t, r.AwaitRefused("nobody", "x"), "no stream or subscriber")
	requireWaitsForRoom(r, r, "old")
	requireEachOnce(r, r.Listen("live"), "live")
	for i, subject := range []string{"hall.lamp", "hall.lamp", "orders.lamp", "orders.lamp", "hall.lamp"} {
		id := fmt.Sprint(i)
		r.Publish(subject, id, now, "Delayer-Id:"+id)
		rig.Equal(t, "the next message", devices.next(), id)
		r.AwaitState(subject, id, client.StateDelivered)
	}
}
