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

// These ports are below those that systems hand out, so no connection takes one before its test binds it.
const firstPort, ports = 20000, 12000

var (
	portOffset = rand.IntN(ports)
	portsTaken atomic.Int32
)

// FreeAddress is a loopback address for a program that must be told its port before it starts, or that
// starts again on it. No other test gets it until this one ends.
func FreeAddress(t *testing.T) string {
	t.Helper()
	for range ports {
		address := "127.0.0.1:" + strconv.Itoa(firstPort+(portOffset+int(portsTaken.Add(1)))%ports)
		// The UDP port of that number is a lock that the tests of other packages see too.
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

func canListen(address string) bool {
	// A child that is forked meanwhile would hold the port for a moment. Elsewhere, Listen takes this lock itself.
	if runtime.GOOS == "linux" {
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
	}
	listener, err := (&net.ListenConfig{}).Listen(context.Background(), "tcp", address)
	return err == nil && listener.Close() == nil
}

// FreePort is that of a FreeAddress.
func FreePort(t *testing.T) int {
	t.Helper()
	return int(netip.MustParseAddrPort(FreeAddress(t)).Port())
}
