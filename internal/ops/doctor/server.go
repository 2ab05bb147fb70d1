package doctor

import (
	"errors"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/jetstream"
)

// minAPILevel is the JetStream API level of nats-server 2.12.
const minAPILevel = 2

// checkServer checks the version of the connected server, and of the server that runs JetStream.
// The two differ on a leaf node, for example. account is nil if JetStream did not answer.
func (e *exam) checkServer(account *natsjs.AccountInfo) {
	version := e.conn.ConnectedServerVersion()
	err := jetstream.CheckServer(version)
	switch {
	case err != nil:
		e.findings.addError(serverCheck, provision.Reason(err), "try again")
	case account != nil && account.API.Level < minAPILevel:
		e.findings.add(serverCheck, Fault, "this nats-server is %s, but JetStream runs on a server before 2.12", version).
			fix("upgrade that server to 2.12 or later")
	default:
		e.findings.add(serverCheck, OK, "nats-server %s at %s", version, e.conn.ConnectedAddr())
	}
}

// checkJetStream judges the answer to the request for the account's information.
func (e *exam) checkJetStream(account *natsjs.AccountInfo, err error) {
	switch {
	case isSkipReason(err):
		e.findings.add(jetStreamCheck, Skipped, "%v", err)
	case errors.Is(err, natsjs.ErrJetStreamNotEnabledForAccount):
		e.findings.add(jetStreamCheck, Fault, "JetStream is not enabled for this login's account").
			fix(`give the account "jetstream: enabled" in the server's config, or storage in its JWT`)
	case isJetStreamOff(err) && !e.isJetStreamLocal():
		e.findings.add(jetStreamCheck, Fault, "no JetStream answers on %s>", provision.APIPrefix(e.js)).
			fix("check --js-domain or --js-api-prefix, and that the leaf node is connected")
	case isJetStreamOff(err):
		e.findings.add(jetStreamCheck, Fault, "this server has no JetStream").
			fix("start nats-server with -js or, on a leaf node, give the hub's --js-domain")
	case err != nil:
		e.findings.add(jetStreamCheck, Fault, "JetStream does not answer: %v", err).
			fix("see the server's log; in a cluster, more than half of the servers must be up")
	case account.Domain != "":
		e.findings.add(jetStreamCheck, OK, "enabled, in the domain %s", account.Domain)
	default:
		e.findings.add(jetStreamCheck, OK, "enabled")
	}
}

// isJetStreamLocal reports whether the JetStream in use is that of the connected server or its
// cluster, and not one in another domain or account.
func (e *exam) isJetStreamLocal() bool {
	if provision.APIPrefix(e.js) == natsjs.DefaultAPIPrefix {
		return true
	}
	enabled, _ := e.conn.ConnectedServerJetStream()
	domain := e.js.Options().Domain
	return enabled && domain != "" && domain == e.conn.ConnectedDomain()
}
