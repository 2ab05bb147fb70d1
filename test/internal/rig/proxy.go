package rig

import (
	"io"
	"net"
	"sync"
)

// Proxy stands between a client and the rig's server, and can hold their traffic back.
type Proxy struct {
	URL  string
	gate sync.RWMutex
	held bool
}

// Proxy starts one on a free loopback port.
func (r *Rig) Proxy() *Proxy {
	r.T.Helper()
	ctx := r.T.Context()
	listener := Must((&net.ListenConfig{}).Listen(ctx, "tcp", "127.0.0.1:0"))(r.T)
	p := &Proxy{URL: "nats://" + listener.Addr().String()}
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
			pipes.Go(func() { p.pipe(far, near) })
			pipes.Go(func() { p.pipe(near, far) })
		}
	})
	r.T.Cleanup(func() {
		p.Release()
		_ = listener.Close()
		pipes.Wait()
	})
	return p
}

// Hold stops all traffic, without closing anything.
func (p *Proxy) Hold() {
	p.gate.Lock()
	p.held = true
}

// Release lets through what was held.
func (p *Proxy) Release() {
	if p.held {
		p.held = false
		p.gate.Unlock()
	}
}

func (p *Proxy) pipe(to, from net.Conn) {
	_, _ = io.Copy(gated{to, p}, from)
	_, _ = to.Close(), from.Close()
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
