package main

import (
	"context"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// link is a TCP proxy that puts a distance between its clients and a server. It delays each direction by half
// of the round trip, and does not limit the bandwidth.
type link struct {
	url      string
	listener net.Listener
}

// startLink starts a link to a server. It serves until its listener is closed.
func startLink(ctx context.Context, serverURL string, roundTrip time.Duration) (*link, error) {
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", loopback+":0")
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := (&net.Dialer{}).DialContext(ctx, "tcp", strings.TrimPrefix(serverURL, "nats://"))
			if err != nil {
				_ = client.Close()
				continue
			}
			go forwardLate(server, client, roundTrip/2)
			go forwardLate(client, server, roundTrip/2)
		}
	}()
	return &link{url: "nats://" + listener.Addr().String(), listener: listener}, nil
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
		time.Sleep(time.Until(p.arrive))
		_, _ = to.Write(p.data) // If this fails, the other direction ends too, and closes from.
	}
	_ = to.Close()
}

// roundTrip returns the shortest of several pings through the link. So a busy machine cannot make a time
// look like fewer round trips.
func (l *link) roundTrip() (time.Duration, error) {
	conn, err := nats.Connect(l.url)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	pings := make([]time.Duration, 9)
	for i := range pings {
		pings[i], err = conn.RTT()
		if err != nil {
			return 0, err
		}
	}
	return slices.Min(pings), nil
}
