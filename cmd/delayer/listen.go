package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"strings"
	"time"
)

const tokenHelp = "`secret` that /reconfigure requires; without one, that is served only on loopback"

// listenHTTP returns nil for "off".
func listenHTTP(ctx context.Context, address string) (net.Listener, error) {
	if address == "" || strings.EqualFold(address, "off") {
		return nil, nil
	}
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--http %s: %w; choose another address, or off", address, err)
	}
	return listener, nil
}

func serveAside(listener net.Listener, handler http.Handler) (stop func()) {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 5 * time.Second, MaxHeaderBytes: 16 << 10}
	go func() { _ = server.Serve(listener) }()
	return func() { _ = server.Close() }
}

// serveProfiles has an address of its own, because a heap profile is no one's business but the operator's.
func serveProfiles(ctx context.Context, address string) (stop func(), err error) {
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--pprof %s: %w; choose another address", address, err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return serveAside(listener, mux), nil
}
