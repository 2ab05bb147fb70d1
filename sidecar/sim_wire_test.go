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

const simInfo = `INFO {"server_id":"model","version":"2.12.0","proto":1,"headers":true,"jetstream":true,"max_payload":1048576}` + "\r\n"

// wire is a connection that speaks the NATS protocol. What is published on it waits for the world.
type wire struct {
	net.Conn // nats.go calls only the methods below

	mu            sync.Mutex
	readable      sync.Cond
	in, out       bytes.Buffer
	closed        bool
	subscriptions map[string]string // by their IDs
	published     []*nats.Msg
}

func newWire() *wire {
	c := &wire{subscriptions: map[string]string{}}
	c.readable.L = &c.mu
	c.in.WriteString(simInfo)
	return c
}

func (*wire) SetDeadline(time.Time) error      { return nil }
func (*wire) SetWriteDeadline(time.Time) error { return nil }

func (c *wire) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.readable.Broadcast()
	return nil
}

func (c *wire) Read(buffer []byte) (int, error) {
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

// Write relies on nats.go's writing whole operations.
func (c *wire) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.out.Write(data); c.out.Len() > 0; {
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

func (c *wire) readPublished(subjects []string, headerSize, totalSize string) {
	headers, _ := strconv.Atoi(headerSize)
	total, _ := strconv.Atoi(totalSize)
	content := c.out.Next(total + len("\r\n"))
	msg := &nats.Msg{Subject: subjects[0], Reply: strings.Join(subjects[1:], ""), Data: bytes.Clone(content[headers:total])}
	if headers > 0 {
		msg.Header, _ = nats.DecodeHeadersMsg(content[:headers]) // nats.go has just encoded them
	}
	c.published = append(c.published, msg)
}

func (c *wire) take() (published []*nats.Msg) {
	c.mu.Lock()
	defer c.mu.Unlock()
	published, c.published = c.published, nil
	return published
}

// deliver reports whether anything listens to the inbox.
func (c *wire) deliver(inbox, status string, msg *nats.Msg) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, pattern := range c.subscriptions {
		if !matches(pattern, inbox) {
			continue
		}
		headers := encodeHeaders(status, msg.Header)
		fmt.Fprintf(&c.in, "HMSG %s %s %s %d %d\r\n%s%s\r\n", msg.Subject, id, msg.Reply, len(headers), len(headers)+len(msg.Data), headers, msg.Data)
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
		text = fmt.Appendf(text, "%s: %s\r\n", name, values[0])
	}
	return append(text, "\r\n"...)
}

func matches(pattern, subject string) bool {
	return pattern == subject || strings.ContainsAny(pattern, "*>") && names.MatchAny([]string{pattern}, subject)
}

// way is one kind of traffic between a host and the broker. Each keeps its own order, and can stall alone.
type way int

const (
	toLog way = iota
	toBucket
	toRest
	toTargets
	fromLog
	fromBucket
	fromRest
	fromTargets
	fromCore
	ways
)

func (y way) String() string {
	return [...]string{"to the log", "to the bucket", "to the API", "to targets", "from the log", "from the bucket", "from the API", "from targets", "from core"}[y]
}

// road holds what is on one way.
type road struct {
	stalledUntil time.Duration
	parcels      []event
}

func (h *host) carry(y way, arrive func()) {
	r := &h.roads[y]
	if r.parcels = append(r.parcels, event{h.now() + h.latency(), arrive}); len(r.parcels) == 1 {
		h.drive(r)
	}
}

func (h *host) drive(r *road) {
	due := func() time.Duration { return max(r.parcels[0].at, r.stalledUntil, h.frozenUntil) - h.now() }
	h.after(due(), func() {
		if h.severed {
			return
		}
		if due() <= 0 {
			r.parcels[0].do()
			r.parcels = r.parcels[1:]
		}
		if len(r.parcels) > 0 {
			h.drive(r)
		}
	})
}
