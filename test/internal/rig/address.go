package rig

import (
	"context"
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
)

// These ports are below those that systems hand out, so no connection takes one before its test binds it.
const firstPort, ports = 20000, 12000

var (
	portOffset = rand.IntN(ports)
	portsTaken atomic.Int32
)

// FreeAddress is a loopback address for a program that must be told its port before it starts.
func FreeAddress(t *testing.T) string {
	t.Helper()
	for range ports {
		address := "127.0.0.1:" + strconv.Itoa(firstPort+(portOffset+int(portsTaken.Add(1)))%ports)
		if listener, err := (&net.ListenConfig{}).Listen(context.Background(), "tcp", address); err == nil {
			_ = listener.Close()
			return address
		}
	}
	t.Fatal("no loopback port is free")
	return ""
}
