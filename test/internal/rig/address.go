package rig

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"runtime"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
)

// These ports are below the ephemeral range, so the system never gives one of them to an outgoing
// connection before the test has bound it.
const (
	firstPort = 20000
	portCount = 12000
)

var (
	// portOffset makes each test process start at a different place in the range.
	portOffset = rand.IntN(portCount)
	portsTried atomic.Int32
)

// FreeAddress reserves a loopback address until the test ends. Use it for a program that must be
// told its port before it starts, or that restarts on the same port.
func FreeAddress(t *testing.T) string {
	t.Helper()
	for range portCount {
		tried := int(portsTried.Add(1))
		address := "127.0.0.1:" + strconv.Itoa(firstPort+(portOffset+tried)%portCount)
		// The UDP port with the same number serves as a lock, which the test processes of other
		// packages see too.
		lock, err := (&net.ListenConfig{}).ListenPacket(context.Background(), "udp", address)
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = lock.Close() })
		if canListen(address) {
			return address
		}
	}
	t.Fatal("no loopback port is free")
	return ""
}

// FreePort is like FreeAddress, but returns only the port.
func FreePort(t *testing.T) int {
	t.Helper()
	return int(netip.MustParseAddrPort(FreeAddress(t)).Port())
}

// canListen reports whether a TCP address is free, by listening on it for a moment.
func canListen(address string) bool {
	// A child process that is forked while the listener is open would briefly keep the port in use.
	// On other systems than Linux, Listen takes this lock itself.
	if runtime.GOOS == "linux" {
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
	}
	listener, err := (&net.ListenConfig{}).Listen(context.Background(), "tcp", address)
	if err != nil {
		return false
	}
	return listener.Close() == nil
}
