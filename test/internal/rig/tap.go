package rig

import (
	"bufio"
	"bytes"
	"io"
	"maps"
	"net"
	"slices"
)

// Rewrite changes each line that the server sends on connections made from now on. It must keep a payload's length.
func (p *Proxy) Rewrite(rewrite func(line []byte) []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rewrite = rewrite
}

func (p *Proxy) toClient(client, server net.Conn) {
	p.mu.Lock()
	rewrite := p.rewrite
	p.mu.Unlock()
	if rewrite == nil {
		_, _ = io.Copy(gated{client, p}, server)
		return
	}
	for from := bufio.NewReader(server); ; {
		line, err := from.ReadBytes('\n')
		if err != nil {
			return
		}
		if _, err := (gated{client, p}).Write(rewrite(line)); err != nil {
			return
		}
	}
}

func (p *Proxy) note(operation []byte, published string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if published != "" {
		p.published[published] = true
	} else if bytes.HasPrefix(operation, []byte("SUB ")) {
		p.subscribed[string(bytes.Fields(operation)[1])] = true
	}
}

// Used lists the subjects that clients have published and subscribed to.
func (p *Proxy) Used() (published, subscribed []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(maps.Keys(p.published)), slices.Sorted(maps.Keys(p.subscribed))
}
