//go:build unix

package manual

import (
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"strings"

	"github.com/nats-delayer/delayer/internal/ops/embedded"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// prepare starts the server and the sidecar that a command needs. If the command itself starts a
// sidecar, prepare returns that sidecar's HTTP address.
func (r *reader) prepare(s step) (address string, err error) {
	isDemo := strings.Contains(s.text, "delayer demo")
	needsNothing := !needsServer.MatchString(s.text) || strings.Contains(s.text, "--help") || isDemo && !s.background
	switch {
	case needsNothing:
		return "", nil
	case isDemo, strings.Contains(s.text, "delayer serve"):
		return r.prepareForSidecar(s.text, isDemo || strings.Contains(s.text, "--embedded"))
	case len(r.sidecars) > 0:
		return "", nil
	case r.noSidecar:
		return "", r.needServer()
	default:
		return "", r.run(rig.Must(parseCommands("delayer serve", s.line))(r.t)[0])
	}
}

// prepareForSidecar stops whatever has the addresses that a new sidecar will use, and returns the
// new sidecar's HTTP address.
func (r *reader) prepareForSidecar(command string, hasOwnServer bool) (address string, err error) {
	address = httpAddress
	if given := httpFlag.FindStringSubmatch(command); given != nil {
		address = given[1]
	}
	address = r.relocate(address)
	if hasOwnServer {
		return address, r.stopAll()
	}
	if r.sidecars[address] != nil && address != "off" {
		err = r.sidecars[address].stop()
	}
	return address, errors.Join(err, r.needServer())
}

// needServer starts a nats-server, unless one is already running, alone or inside a sidecar.
func (r *reader) needServer() (err error) {
	if r.server == nil && (r.inner == nil || r.inner.hasEnded()) {
		options := embedded.OnLoopback(r.t.TempDir())
		options.Port = int(netip.MustParseAddrPort(r.relocate(natsAddress)).Port())
		r.server, err = embedded.Start(options, slog.New(slog.DiscardHandler))
	}
	return err
}

// stopSidecars stops every sidecar, and leaves it to the page to start the next.
func (r *reader) stopSidecars() (err error) {
	for _, p := range r.sidecars {
		err = errors.Join(err, p.stop())
	}
	r.noSidecar = true
	clear(r.sidecars)
	return err
}

// stopAll stops every background command, newest first, and then the server.
func (r *reader) stopAll() (err error) {
	for _, p := range slices.Backward(r.started) {
		err = errors.Join(err, p.stop())
	}
	if r.server != nil {
		r.server.Stop()
	}
	r.started = nil
	r.server = nil
	r.inner = nil
	clear(r.sidecars)
	return err
}
