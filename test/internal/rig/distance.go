package rig

import (
	"net"
	"slices"
	"sync"
	"time"
)

// DistantURL returns a URL at which the rig's server is so far away that a round trip takes the given time.
func (r *Rig) DistantURL(roundTrip time.Duration) string {
	r.T.Helper()
	ctx := r.T.Context()
	listener := Must((&net.ListenConfig{}).Listen(ctx, "tcp", "127.0.0.1:0"))(r.T)
	serverAddress := r.Server.Addr().String()
	var running sync.WaitGroup
	running.Go(func() {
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
			running.Go(func() { forwardLate(server, client, roundTrip/2) })
			running.Go(func() { forwardLate(client, server, roundTrip/2) })
		}
	})
	// The test's connections are opened later, and so are closed earlier. That ends their forwarding.
	r.T.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	return "nats://" + listener.Addr().String()
}

// forwardLate copies one direction of a connection, and writes each piece a fixed time after it was read.
func forwardLate(to, from net.Conn, delay time.Duration) {
	type piece struct {
		data   []byte
		arrive time.Time
	}
	pieces := make(chan piece, 4096)
	go func() {
		defer close(pieces)
		buffer := make([]byte, 64<<10)
		for {
			size, err := from.Read(buffer)
			if err != nil {
				return
			}
			pieces <- piece{data: slices.Clone(buffer[:size]), arrive: time.Now().Add(delay)}
		}
	}()
	for p := range pieces {
		SleepUntil(p.arrive)
		_, _ = to.Write(p.data) // If this fails, the other direction ends too, and closes from.
	}
	_ = to.Close()
}
