package rig

import (
	"bufio"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
)

// Proxy stands between clients and the rig's server, and can hold their traffic back or cut them off.
type Proxy struct {
	URL  string
	gate sync.RWMutex
	held bool

	mu                    sync.Mutex
	conns                 []net.Conn
	severed               bool
	last, dropped         func(subject string) bool
	rewrite               func(line []byte) []byte
	published, subscribed map[string]bool
}

// Proxy starts one on a free loopback port.
func (r *Rig) Proxy() *Proxy {
	r.T.Helper()
	ctx := r.T.Context()
	listener := Must((&net.ListenConfig{}).Listen(ctx, "tcp", "127.0.0.1:0"))(r.T)
	p := &Proxy{URL: "nats://" + listener.Addr().String(), published: map[string]bool{}, subscribed: map[string]bool{}}
	address := r.Server.Addr().String()
	var pipes sync.WaitGroup
	pipes.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
			if err != nil {
				_ = near.Close()
				continue
			}
			p.admit(near)
			pipes.Go(func() { p.toServer(far, near) })
			pipes.Go(func() {
				p.toClient(near, far)
				_, _ = near.Close(), far.Close()
			})
		}
	})
	r.T.Cleanup(func() {
		p.Release()
		_ = listener.Close()
		p.Sever()
		pipes.Wait()
	})
	return p
}

// Hold stops all traffic, without closing anything.
func (p *Proxy) Hold() {
	p.gate.Lock()
	p.held = true
}

// Release lets through what was held, and lets clients connect again.
func (p *Proxy) Release() {
	if p.held {
		p.held = false
		p.gate.Unlock()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.severed = false
}

// Sever closes every connection, and each new one.
func (p *Proxy) Sever() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sever()
}

func (p *Proxy) sever() {
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	p.conns, p.severed = nil, true
}

// SeverAfter severs once the server has been sent a publish for which last reports true.
func (p *Proxy) SeverAfter(last func(subject string) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.last = last
}

// Drop loses each publish for which dropped reports true. Nil ends that.
func (p *Proxy) Drop(dropped func(subject string) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropped = dropped
}

func (p *Proxy) drops(subject string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dropped != nil && subject != "" && p.dropped(subject)
}

func (p *Proxy) admit(conn net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns = append(p.conns, conn); p.severed {
		p.sever()
	}
}

// toServer passes on one whole operation of the protocol at a time.
func (p *Proxy) toServer(server, client net.Conn) {
	// Only for writing, so that the server reads all that it was sent.
	if tcp, isTCP := server.(*net.TCPConn); isTCP {
		defer func() { _ = tcp.CloseWrite() }()
	}
	for from := bufio.NewReader(client); ; {
		operation, err := from.ReadBytes('\n')
		subject := ""
		if words := strings.Fields(string(operation)); err == nil && len(words) > 2 && strings.HasSuffix(words[0], "PUB") {
			size, _ := strconv.Atoi(words[len(words)-1])
			payload := make([]byte, size+len("\r\n"))
			_, err = io.ReadFull(from, payload)
			subject, operation = words[1], append(operation, payload...)
		}
		if err != nil || !p.admits(subject) {
			return
		}
		p.note(operation, subject)
		if p.drops(subject) {
			continue
		}
		if _, err := (gated{server, p}).Write(operation); err != nil {
			return
		}
	}
}

func (p *Proxy) admits(subject string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.severed {
		return false
	}
	if p.last != nil && subject != "" && p.last(subject) {
		p.sever()
	}
	return true
}

type gated struct {
	to    io.Writer
	proxy *Proxy
}

func (g gated) Write(data []byte) (int, error) {
	g.proxy.gate.RLock()
	defer g.proxy.gate.RUnlock()
	return g.to.Write(data)
}
