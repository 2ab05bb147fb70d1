// Package host is what tests need of the machine that they run on: its programs, and free ports.
package host

import (
	"context"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"testing"
)

// Need returns a program's path. If it is missing the test is skipped, but with CI=true it fails.
func Need(t *testing.T, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("%s is missing, and with CI=true no test may skip", program)
	}
	if err != nil {
		t.Skipf("skipped: this test needs %s, which is not installed", program)
	}
	return path
}

// These ports are below those that systems hand out, so no connection takes one before its test binds it.
const firstPort, ports = 20000, 12000

var (
	offset = rand.IntN(ports)
	taken  atomic.Int32
)

// FreeAddress is a loopback address for a program that must be told its port before it starts.
func FreeAddress(t *testing.T) string {
	t.Helper()
	for range ports {
		address := "127.0.0.1:" + strconv.Itoa(firstPort+(offset+int(taken.Add(1)))%ports)
		if listener, err := (&net.ListenConfig{}).Listen(context.Background(), "tcp", address); err == nil {
			_ = listener.Close()
			return address
		}
	}
	t.Fatal("no loopback port is free")
	return ""
}
