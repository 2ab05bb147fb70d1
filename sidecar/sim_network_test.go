package sidecar

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/names"
)

const simInfo = `INFO {"server_id":"model","version":"2.15.3","proto":1,"headers":true,"jetstream":true,"max_payload":1048576}` + "\r\n"

// simConn is a connection on which the real nats.go speaks the NATS protocol. What it publishes waits there
// until the world collects it.
type simConn struct {
	net.Conn // It is nil, since nats.go calls only the methods below.

	mu            sync.Mutex
	readable      sync.Cond
	in, out       bytes.Buffer
	closed        bool
	subscriptions map[string]string // These are the subjects, by subscription ID.
	published     []*nats.Msg
}

func newSimConn() *simConn {
	c := &simConn{subscriptions: map[string]string{}}
	c.readable.L = &c.mu
	c.in.WriteString(simInfo)
	return c
}

func (*simConn) SetDeadline(time.Time) error      { return nil }
func (*simConn) SetWriteDeadline(time.Time) error { return nil }

func (c *simConn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.readable.Broadcast()
	return nil
}

func (c *simConn) Read(buffer []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.in.Len() == 0 {
		if c.closed {
			return 0, io.EOF
		}
		c.readable.Wait()
	}
	return c.in.Read(buffer)
}

// Write parses what the client sends. It relies on nats.go always writing whole operations.
func (c *simConn) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.out.Write(data)
	for c.out.Len() > 0 {
		line, err := c.out.ReadString('\n')
		if err != nil {
			return 0, err
		}
		switch words := strings.Fields(line); words[0] {
		case "PING":
			c.in.WriteString("PONG\r\n")
			c.readable.Broadcast()
		case "SUB":
			c.subscriptions[words[len(words)-1]] = words[1]
		case "UNSUB":
			delete(c.subscriptions, words[1])
		case "PUB":
			c.readPublished(words[1:len(words)-1], "0", words[len(words)-1])
		case "HPUB":
			c.readPublished(words[1:len(words)-2], words[len(words)-2], words[len(words)-1])
		}
	}
	return len(data), nil
}

func (c *simConn) readPublished(subjects []string, headerSize, totalSize string) {
	headers, _ := strconv.Atoi(headerSize)
	total, _ := strconv.Atoi(totalSize)
	content := c.out.Next(total + len("\r\n"))
	msg := &nats.Msg{Subject: subjects[0], Reply: strings.Join(subjects[1:], ""), Data: bytes.Clone(content[headers:total])}
	if headers > 0 {
		msg.Header, _ = nats.DecodeHeadersMsg(content[:headers]) // nats.go has just encoded them
	}
	c.published = append(c.published, msg)
}

func (c *simConn) takePublished() []*nats.Msg {
	c.mu.Lock()
	defer c.mu.Unlock()
	published := c.published
	c.published = nil
	return published
}

// deliver gives a message to the client's subscription on an inbox. It reports false if there is none.
func (c *simConn) deliver(inbox, status string, msg *nats.Msg) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, pattern := range c.subscriptions {
		if !matches(pattern, inbox) {
			continue
		}
		headers := encodeHeaders(status, msg.Header)
		fmt.Fprintf(&c.in, "HMSG %s %s %s %d %d\r\n%s%s\r\n",
			msg.Subject, id, msg.Reply, len(headers), len(headers)+len(msg.Data), headers, msg.Data)
		c.readable.Broadcast()
		return true
	}
	return false
}

func encodeHeaders(status string, h nats.Header) []byte {
	if status == "" && len(h) == 0 {
		return nil
	}
	text := []byte(strings.TrimSpace("NATS/1.0 "+status) + "\r\n")
	for name, values := range h {
		for _, value := range values {
			text = fmt.Appendf(text, "%s: %s\r\n", name, value)
		}
	}
	return append(text, "\r\n"...)
}

func matches(pattern, subject string) bool {
	return pattern == subject || strings.ContainsAny(pattern, "*>") && names.MatchAny([]string{pattern}, subject)
}

// traffic is one kind of message between a host and the broker. Each kind keeps its own order, and can
// stall while the others flow.
type traffic int

const (
	toLog traffic = iota
	toBucket
	toAPI
	toTargets
	fromLog
	fromBucket
	fromAPI
	fromTargets
	fromCore
	trafficKinds
)

func (kind traffic) String() string {
	return [...]string{
		"to the log", "to the bucket", "to the API", "to targets",
		"from the log", "from the bucket", "from the API", "from targets", "from core",
	}[kind]
}

// link holds the messages of one kind of traffic that are on their way.
type link struct {
	stalledUntil time.Duration
	inFlight     []event
}

// transmit calls arrive after a random latency, and after all earlier traffic of that kind has arrived.
func (h *host) transmit(kind traffic, arrive func()) {
	l := &h.links[kind]
	l.inFlight = append(l.inFlight, event{at: h.now() + h.latency(), do: arrive})
	if len(l.inFlight) == 1 {
		h.scheduleArrival(l)
	}
}

// scheduleArrival schedules the arrival of a link's first message.
func (h *host) scheduleArrival(l *link) {
	h.after(h.untilArrival(l), func() {
		if h.trafficLost {
			return
		}
		// The link may have stalled, or the host frozen, in the meantime.
		if h.untilArrival(l) <= 0 {
			l.inFlight[0].do()
			l.inFlight = l.inFlight[1:]
		}
		if len(l.inFlight) > 0 {
			h.scheduleArrival(l)
		}
	})
}

func (h *host) untilArrival(l *link) time.Duration {
	return max(l.inFlight[0].at, l.stalledUntil, h.frozenUntil) - h.now()
}
