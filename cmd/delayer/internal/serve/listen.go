package serve

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"strings"
	"time"
)

// ListenHTTP listens on the address of an --http flag. It returns nil if the flag is "off" or empty.
func ListenHTTP(ctx context.Context, address string) (net.Listener, error) {
	if address == "" || strings.EqualFold(address, "off") {
		return nil, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--http %s: %w; choose another address, or off", address, err)
	}
	return listener, nil
}

// serveProfiles serves Go's profiles until stop is called. They have a separate address from the
// dashboard, because only the operator should be able to read a heap profile.
func serveProfiles(ctx context.Context, address string) (stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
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
