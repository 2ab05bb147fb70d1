package doctor

import (
	"errors"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/jetstream"
)

// leastAPILevel is that of nats-server 2.12.
const leastAPILevel = 2

func (e *exam) checkServer(account *natsjs.AccountInfo) {
	version := e.conn.ConnectedServerVersion()
	switch err := jetstream.CheckServer(version); {
	case err != nil:
		e.addOwn(server, provision.Reason(err), "try again")
	case account != nil && account.API.Level < leastAPILevel:
		e.add(server, Fault, "this nats-server is %s, but JetStream is on one before 2.12", version).fix("upgrade that one to 2.12 or later", "")
	default:
		e.add(server, OK, "nats-server %s at %s", version, e.conn.ConnectedAddr())
	}
}

// isLocal reports whether JetStream is that of the server, or the cluster, that the connection goes to.
func (e *exam) isLocal() bool {
	enabled, _ := e.conn.ConnectedServerJetStream()
	domain := e.js.Options().Domain
	return provision.APIPrefix(e.js) == natsjs.DefaultAPIPrefix || enabled && domain != "" && domain == e.conn.ConnectedDomain()
}

func (e *exam) checkJetStream(account *natsjs.AccountInfo, err error) {
	switch {
	case e.skipped(jetStream, err):
	case errors.Is(err, natsjs.ErrJetStreamNotEnabledForAccount):
		e.add(jetStream, Fault, "JetStream is not enabled for this login's account").fix(`give the account "jetstream: enabled" in the server's config, or storage in its JWT`, "")
	case isOff(err) && !e.isLocal():
		e.add(jetStream, Fault, "no JetStream answers on %s>", provision.APIPrefix(e.js)).fix("check --js-domain or --js-api-prefix, and that the leaf node is connected", "")
	case isOff(err):
		e.add(jetStream, Fault, "this server has no JetStream").fix("start nats-server with -js or, on a leaf node, give the hub's --js-domain", "")
	case err != nil:
		e.add(jetStream, Fault, "JetStream does not answer: %v", err).fix("see the server's log; in a cluster, most of the servers must be up", "")
	case account.Domain != "":
		e.add(jetStream, OK, "enabled, in the domain %s", account.Domain)
	default:
		e.add(jetStream, OK, "enabled")
	}
}
