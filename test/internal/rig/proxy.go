package rig

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Proxy is a TCP proxy between clients and the rig's server, with which a test injects network
// faults. Create it with Rig.Proxy, and connect a client to its URL. Then:
//
//   - Hold delays all traffic, and Sever and SeverAfter close the connections. Release ends both.
//   - Drop loses chosen publishes, and Rewrite changes what the server sends.
//   - Used lists the subjects that the clients have used.
//
// Only the test's goroutine may call Hold and Release. The functions given to SeverAfter, Drop and
// Rewrite run on the proxy's goroutines.
type Proxy struct {
	URL string

	// gate is locked for reading by each write to a connection, and for writing by Hold.
	gate sync.RWMutex
	// held is whether Hold has locked the gate.
	held bool

	// mu guards the fields below.
	mu          sync.Mutex
	clients     []net.Conn
	severed     bool
	probes      int
	shouldSever func(subject string) bool
	shouldDrop  func(subject string) bool
	rewrite     func(line []byte) []byte
	published   map[string]bool
	subscribed  map[string]bool
}

// Proxy starts a Proxy on a free loopback port.
func (r *Rig) Proxy() *Proxy {
	r.T.Helper()
	return r.ProxyTo(r.Server.Addr().String())
}

// ProxyTo starts a Proxy for another address, such as a server's port for routes. It uses only r.T.
func (r *Rig) ProxyTo(serverAddress string) *Proxy {
	r.T.Helper()
	ctx := r.T.Context()
	listener := Must((&net.ListenConfig{}).Listen(ctx, "tcp", "127.0.0.1:0"))(r.T)
	p := &Proxy{
		URL:        "nats://" + listener.Addr().String(),
		published:  map[string]bool{},
		subscribed: map[string]bool{},
	}
	var serving sync.WaitGroup
	serving.Go(func() { p.serve(ctx, listener, serverAddress) })
	r.T.Cleanup(func() {
		p.Release()
		_ = listener.Close()
		p.Sever()
		serving.Wait()
	})
	return p
}

// Hold stops the traffic in both directions until Release. The connections stay open.
func (p *Proxy) Hold() {
	p.gate.Lock()
	p.held = true
}

// Release ends a Hold, which delivers the delayed traffic, and lets clients reconnect after a Sever.
func (p *Proxy) Release() {
	if p.held {
		p.held = false
		p.gate.Unlock()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.severed = false
}

// Sever closes every connection. Until Release, each new connection is closed at once too.
func (p *Proxy) Sever() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.severLocked()
}

// SeverAfter makes the proxy call Sever at a publish for whose subject shouldSever returns true.
// That publish still reaches the server, but the client gets no reply.
func (p *Proxy) SeverAfter(shouldSever func(subject string) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shouldSever = shouldSever
}

// Drop makes the proxy discard each publish for whose subject shouldDrop returns true. Drop(nil)
// stops the discarding.
func (p *Proxy) Drop(shouldDrop func(subject string) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shouldDrop = shouldDrop
}

// Rewrite passes each line from the server through a function, on the connections that are made
// after the call. The function must not change the length of a payload.
func (p *Proxy) Rewrite(rewrite func(line []byte) []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rewrite = rewrite
}

// Used returns the subjects that clients have published to and subscribed to, each list sorted.
func (p *Proxy) Used() (published, subscribed []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(maps.Keys(p.published)), slices.Sorted(maps.Keys(p.subscribed))
}

// Probes returns how many probes of a target's route the clients have published.
func (p *Proxy) Probes() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.probes
}

// serve connects each client to the server. It returns when the listener and all the connections
// are closed.
func (p *Proxy) serve(ctx context.Context, listener net.Listener, serverAddress string) {
	var forwarding sync.WaitGroup
	defer forwarding.Wait()
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		server, err := (&net.Dialer{}).DialContext(ctx, "tcp", serverAddress)
		if err != nil {
			_ = client.Close()
			continue
		}
		p.addClient(client)
		forwarding.Go(func() { p.forwardToServer(server, client) })
		forwarding.Go(func() {
			p.forwardToClient(client, server)
			_ = client.Close()
			_ = server.Close()
		})
	}
}

// addClient remembers a connection for Sever, or closes it if the proxy is severed already.
func (p *Proxy) addClient(client net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clients = append(p.clients, client)
	if p.severed {
		p.severLocked()
	}
}

func (p *Proxy) severLocked() {
	for _, client := range p.clients {
		_ = client.Close()
	}
	p.clients = nil
	p.severed = true
}

// forwardToClient copies the server's traffic to the client until either connection fails.
func (p *Proxy) forwardToClient(client, server net.Conn) {
	p.mu.Lock()
	rewrite := p.rewrite
	p.mu.Unlock()

	to := gatedWriter{to: client, gate: &p.gate}
	if rewrite == nil {
		_, _ = io.Copy(to, server)
		return
	}
	from := bufio.NewReader(server)
	for {
		line, err := from.ReadBytes('\n')
		if err != nil {
			return
		}
		if _, err := to.Write(rewrite(line)); err != nil {
			return
		}
	}
}

// forwardToServer copies the client's traffic to the server, a whole protocol operation at a time,
// until either connection fails or the proxy is severed.
func (p *Proxy) forwardToServer(server, client net.Conn) {
	// Close only the writing half, so that the server still reads everything that was sent to it.
	if tcp, isTCP := server.(*net.TCPConn); isTCP {
		defer func() { _ = tcp.CloseWrite() }()
	}
	from := bufio.NewReader(client)
	to := gatedWriter{to: server, gate: &p.gate}
	for {
		op, err := readOperation(from)
		if err != nil {
			return
		}
		wasSevered := p.severIfRequested(op)
		if wasSevered {
			return
		}
		p.noteSubject(op)
		if p.drops(op) {
			continue
		}
		if _, err := to.Write(op.raw); err != nil {
			return
		}
	}
}

// severIfRequested severs the proxy if op is the publish that SeverAfter waits for. It reports
// whether the proxy was already severed before op, in which case op must not be forwarded.
func (p *Proxy) severIfRequested(op operation) (wasSevered bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.severed {
		return true
	}
	if op.isPublish() && !op.isProbe() && p.shouldSever != nil && p.shouldSever(op.publishSubject) {
		p.severLocked()
	}
	return false
}

// noteSubject remembers the subject of a publish or a subscription for Used.
func (p *Proxy) noteSubject(op operation) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case op.isProbe() && !strings.Contains(op.publishSubject, ".presence.of."):
		p.probes++
	case op.isPublish():
		p.published[op.publishSubject] = true
	case bytes.HasPrefix(op.raw, []byte("SUB ")):
		subject := string(bytes.Fields(op.raw)[1])
		p.subscribed[subject] = true
	}
}

// drops reports whether op is a publish that the test has asked to Drop.
func (p *Proxy) drops(op operation) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return op.isPublish() && !op.isProbe() && p.shouldDrop != nil && p.shouldDrop(op.publishSubject)
}

// operation is one operation of the NATS protocol, as a client sends it.
type operation struct {
	// raw is the control line, followed by the payload if there is one.
	raw []byte
	// publishSubject is empty unless the operation is a PUB or an HPUB.
	publishSubject string
}

func (op operation) isPublish() bool { return op.publishSubject != "" }

// isProbe reports whether op is a publish that the server only traces. SeverAfter and Drop let those pass.
func (op operation) isProbe() bool {
	return bytes.Contains(op.raw, []byte("\r\nNats-Trace-Only: true\r\n"))
}

// readOperation reads a client's next operation.
func readOperation(from *bufio.Reader) (operation, error) {
	line, err := from.ReadBytes('\n')
	if err != nil {
		return operation{}, err
	}
	// The line of a publish is "PUB <subject> ... <size>", or the same with HPUB.
	fields := strings.Fields(string(line))
	isPublish := len(fields) > 2 && strings.HasSuffix(fields[0], "PUB")
	if !isPublish {
		return operation{raw: line}, nil
	}
	size, _ := strconv.Atoi(fields[len(fields)-1])
	payload := make([]byte, size+len("\r\n"))
	if _, err := io.ReadFull(from, payload); err != nil {
		return operation{}, err
	}
	return operation{raw: append(line, payload...), publishSubject: fields[1]}, nil
}

// gatedWriter is a writer that waits while Hold has locked the gate.
type gatedWriter struct {
	to   io.Writer
	gate *sync.RWMutex
}

func (w gatedWriter) Write(data []byte) (int, error) {
	w.gate.RLock()
	defer w.gate.RUnlock()
	return w.to.Write(data)
}
