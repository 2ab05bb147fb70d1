package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// tlsForLocalhost returns a config for both ends, whose certificate has a name and no IP address.
func tlsForLocalhost(t *testing.T) *tls.Config {
	t.Helper()
	key := rig.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), DNSNames: []string{"localhost"}}
	der := rig.Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(t)
	pool := x509.NewCertPool()
	pool.AddCert(rig.Must(x509.ParseCertificate(der))(t))
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}, RootCAs: pool}
}

// The URL has the login and the certificate's name. The servers announce each other with neither.
func TestASidecarReopensItsStreamsThroughDiscoveredServers(t *testing.T) {
	t.Parallel()
	config := tlsForLocalhost(t)
	named := config.Clone()
	named.ServerName = "localhost"
	start := func(name string, seed *rig.Rig) *rig.Rig {
		return rig.New(t, func(o *server.Options) {
			o.ServerName = name
			o.Authorization = "token"
			o.TLSConfig = config
			o.TLSTimeout = rig.Timeout.Seconds()
			o.Cluster = server.ClusterOpts{Name: "c", Host: "127.0.0.1", Port: server.RANDOM_PORT}
			o.JetStream = seed != nil
			if seed != nil {
				o.Routes = server.RoutesFromStr("nats://" + seed.Server.ClusterAddr().String())
			}
		}, nats.Token("token"), nats.Secure(named), nats.IgnoreDiscoveredServers())
	}
	inURL := start("in-url", nil)
	r := start("second", inURL)
	start("third", inURL)

	conn := r.Connect(fmt.Sprint("tls://token@localhost:", inURL.Options.Port), nats.Secure(config.Clone()))
	s := r.Launch(conn, sidecar.Config{Replicas: 1, Partitions: 1})
	s.AwaitLog("msg=dispatching")
	inURL.Server.Stop()
	r.Eventually("the sidecar is on another server", func() bool {
		return conn.IsConnected() && conn.ConnectedServerName() != "in-url"
	})

	rig.Must(0, r.JS.DeleteStream(r.Ctx(), deadStream))(t)
	s.AwaitLog("the dead letters with it")
	r.Eventually("the sidecar has started again", func() bool { return strings.Count(s.String(), "msg=dispatching") > 1 })
	inbox := r.Listen("a")
	r.Publish("a", "hello", now)
	inbox.Expect("hello")
}
