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

// prepare starts what a command needs, and stops what is in its way. A sidecar gets its HTTP address back.
func (r *reader) prepare(s step) (seat string, err error) {
	isDemo := strings.Contains(s.text, "delayer demo")
	switch {
	case !needsServer.MatchString(s.text), strings.Contains(s.text, "--help"), isDemo && !s.background:
		return "", nil
	case isDemo, strings.Contains(s.text, "delayer serve"):
	case len(r.sidecars) > 0:
		return "", nil
	case r.noSidecar:
		return "", r.needServer()
	default:
		return "", r.run(rig.Must(parseCommands("delayer serve", s.line))(r.t)[0])
	}
	if seat = httpAddress; httpFlag.MatchString(s.text) {
		seat = httpFlag.FindStringSubmatch(s.text)[1]
	}
	if isDemo || strings.Contains(s.text, "--embedded") {
		return r.relocate(seat), r.stopAll()
	}
	if seat = r.relocate(seat); r.sidecars[seat] != nil && seat != "off" {
		err = r.sidecars[seat].stop()
	}
	return seat, errors.Join(err, r.needServer())
}

func (r *reader) needServer() (err error) {
	if r.server == nil && (r.inner == nil || r.inner.hasEnded()) {
		options := embedded.OnLoopback(r.t.TempDir())
		options.Port = int(netip.MustParseAddrPort(r.relocate(natsAddress)).Port())
		r.server, err = embedded.Start(options, slog.New(slog.DiscardHandler))
	}
	return err
}

func (r *reader) stopSidecars() (err error) {
	for _, p := range r.sidecars {
		err = errors.Join(err, p.stop())
	}
	r.noSidecar = true
	clear(r.sidecars)
	return err
}

func (r *reader) stopAll() (err error) {
	for _, p := range slices.Backward(r.started) {
		err = errors.Join(err, p.stop())
	}
	if r.server != nil {
		r.server.Stop()
	}
	r.started, r.server, r.inner = nil, nil, nil
	clear(r.sidecars)
	return err
}
