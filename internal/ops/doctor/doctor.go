// Package doctor looks for whatever keeps a deployment from working, and says how to fix it. It is
// the code behind "delayer doctor". It only asks questions: it stores, creates and delivers nothing.
//
// [Run] lists the checks in the order in which they are made.
package doctor

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/budget"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
)

// Config describes the deployment to examine.
type Config struct {
	// Layout has the settings that "delayer serve" is given. Settings that are left out are taken
	// from a running sidecar, or from the log.
	streams.Layout
	// Role is one of Roles, and says what the login is used for. If it is empty, the role is inferred
	// from the login's permissions.
	Role string
	// Timeout limits the wait for each answer.
	Timeout time.Duration
	// Reach lists the flags that make a pasted command connect to the same server. They must be
	// understood by both the nats CLI and delayer.
	Reach []string
}

// exam holds what one call of Run has learned so far. It belongs to the goroutine that calls Run.
type exam struct {
	// config is completed along the way, with settings from a running sidecar or from the log.
	config   Config
	js       natsjs.JetStream
	conn     *nats.Conn
	asker    *asker
	commands commands
	findings findings

	// account is nil if JetStream did not describe the account.
	account *natsjs.AccountInfo
	// serverMetadata is the connected server's, if it gave any.
	serverMetadata map[string]string
	// streams has the deployment's streams and buckets, in the order of specs.
	streams []stream
	// advisedBudget is the --max-bytes that a finding has advised, or zero. Later commands give the same.
	advisedBudget budget.Budget
	// clocks has a reading for each answer that carried a server's time.
	clocks []clockReading
	// reportedReasons has the stream faults that were found, in the words that a sidecar uses for
	// them. If a sidecar reports the same fault, it is not listed a second time.
	reportedReasons []string
}

// Run makes all checks, and returns what they found. It replaces the connection's error handler,
// because that is where the server reports a denied permission.
func Run(ctx context.Context, js natsjs.JetStream, config Config) Report {
	e := &exam{
		config:   config,
		js:       js,
		conn:     js.Conn(),
		asker:    newAsker(js.Conn(), config.Timeout),
		commands: commands{names: config.Names, connectFlags: config.Reach},
	}
	login, loginErr := e.readPermissions(ctx)
	if e.conn.IsSystemAccount() {
		// No deployment can be in this account, but only this account sees the servers' stores.
		e.checkServer(nil)
		e.checkStorage(ctx)
		e.findings.skipOthers("this login is the system account's; run the doctor with the sidecar's login too")
		return e.findings.report()
	}
	account, accountErr := askJetStream(ctx, e.asker, js.AccountInfo)
	e.account = account
	e.checkServer(account)
	e.checkJetStream(account, accountErr)
	e.readStreams(ctx)
	e.checkPermissions(login, loginErr)

	// The sidecars are not asked if a stream captures the API, because it would store the request.
	sidecarErr := e.checkSubjects(ctx)
	if sidecarErr == nil {
		sidecarErr = e.readSettings(ctx)
	}
	e.checkStreams()
	e.checkLimits(account, accountErr)
	e.checkStorage(ctx)
	e.checkReplicas()
	e.checkClocks()
	e.checkSidecars(ctx, sidecarErr)
	e.checkInbox()
	return e.findings.report()
}

// Unreachable returns the report for a server that could not be connected to. It has one fault, and
// all other checks are skipped.
func Unreachable(cause error) Report {
	var found findings
	found.addError(serverCheck, cause.Error(), "check the connection flags")
	found.skipOthers("there is no connection")
	return found.report()
}
