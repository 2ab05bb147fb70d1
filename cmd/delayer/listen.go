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

const defaultHTTP = "127.0.0.1:7420"

const tokenHelp = "`secret` that --http requires for all but health checks and metrics; without one, the rest is served only on loopback"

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
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second, MaxHeaderBytes: 16 << 10}
	go func() { _ = server.Serve(listener) }()
	return func() { _ = server.Close() }, nil
}
