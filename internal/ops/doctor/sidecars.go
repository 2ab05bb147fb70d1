package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/natsx/budget"
	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/jetstream"
)

// A sidecar's status describes problems and refusals in words, without codes, so the doctor
// recognizes them by these parts of their texts. During an upgrade the doctor and the sidecar can be
// different versions, so neither side may change these words.
const (
	// In a problem:
	awaitingClaimSuffix = "for an instance to claim them"
	noInstanceWords     = "has no instance to answer for it"
	olderVersionWords   = "while instances of an older version run"

	// In the reason for a refusal:
	streamRefusalPrefix = "stream " // followed by the stream's name and ": "
	searchFailedWords   = "the search for it failed"
	deniedWords         = "permissions"
	noSubscriberWords   = "listens"
)

// seeSidecarLog is the advice when the cause is unknown. Only the sidecar's own login shows its permissions.
const seeSidecarLog = `see the sidecar's log, and run "delayer doctor" with the sidecar's login`

// askSidecar makes a request that has no arguments to the sidecars' API.
func askSidecar[Reply any](ctx context.Context, e *exam, verb string) (Reply, error) {
	return ask(ctx, e.asker, func(ctx context.Context) (Reply, error) {
		return api.WhileBusy(ctx, func() (Reply, error) {
			return api.Call[Reply](ctx, e.conn, e.config.Names.API(verb, ""), struct{}{})
		})
	})
}

// readSettings asks a running sidecar for its settings. It uses them for what the configuration
// leaves out, and checks that the sidecar belongs to the deployment being examined.
func (e *exam) readSettings(ctx context.Context) error {
	settings, err := askSidecar[api.SettingsReply](ctx, e, api.Settings)
	if err != nil {
		return err
	}
	if e.config.Replicas == 0 {
		e.config.Replicas = settings.Replicas
	}
	if e.config.Budget == 0 {
		e.config.Budget = budget.Budget(settings.MaxBytes)
	}
	if e.config.Subjects == nil {
		e.config.Subjects = settings.Subjects
	}

	prefix := e.config.Names.Prefix
	switch {
	case settings.Prefix != prefix:
		e.findings.add(sidecarsCheck, Fault, "the sidecars run with the prefix %s, not %s", settings.Prefix, prefix).
			fix("give --prefix " + settings.Prefix + " to each command and client")
	case e.logStream().isMissing():
		e.findings.add(sidecarsCheck, Fault, "a sidecar answers, but its log is not in this JetStream").
			fix("give the --js-domain that the sidecar runs with; " +
				"a sidecar started here would be a second deployment on the same subjects")
	}
	return nil
}

// checkSidecars makes the checks of the sidecars, the partitions and the targets, which all use a
// sidecar's status. settingsErr is nil if a sidecar has answered readSettings.
func (e *exam) checkSidecars(ctx context.Context, settingsErr error) {
	if settingsErr != nil && !errors.Is(settingsErr, nats.ErrNoResponders) {
		e.reportNoStatus(ctx, settingsErr)
		return
	}
	// An instance that cannot start answers no other request than this one.
	status, err := askSidecar[api.StatusReply](ctx, e, api.Status)
	switch {
	case err != nil && settingsErr != nil:
		e.reportNoStatus(ctx, settingsErr)
	case isSkipReason(err):
		// The login may ask for the settings, but not for the status.
		e.findings.pass(sidecarsCheck, "a sidecar answers")
		e.skipStatusChecks(err.Error())
	case err != nil:
		e.reportNoStatus(ctx, err)
	case slices.Contains(status.Problems, api.NoneStarted):
		e.checkProblems(&status)
		e.skipStatusChecks("no instance has been able to start")
	default:
		e.checkProblems(&status)
		e.checkFormatLevel(&status)
		e.checkPartitions(&status)
		e.checkTargets(ctx, &status)
	}
}

// reportNoStatus explains why a request to the sidecars failed.
func (e *exam) reportNoStatus(ctx context.Context, err error) {
	if isSkipReason(err) {
		e.findings.add(sidecarsCheck, Skipped, "%v", err)
		e.skipStatusChecks(err.Error())
		return
	}

	name := e.config.Names.Name
	layout := e.config.Layout
	layout.Budget = cmp.Or(e.advisedBudget, layout.Budget)
	serve := e.commands.withLayout("serve", layout)
	switch {
	case !errors.Is(err, nats.ErrNoResponders):
		e.findings.add(sidecarsCheck, Fault, "a sidecar listens, but gives no answer: %v", err).
			fix("check that it may publish to this login's inboxes; " + seeSidecarLog)
	case e.hasNeverRun(ctx):
		e.findings.add(sidecarsCheck, Warning, "no sidecar named %s has run here yet", name).
			fix("start a sidecar, or check --name").
			command(serve)
	case e.hasLiveLease(ctx):
		e.findings.add(sidecarsCheck, Fault, "no sidecar named %s answers, although an instance has a lease", name).
			fix(fmt.Sprintf("unless it has only just stopped, allow its login to subscribe to %q, and restart it",
				e.config.Names.API(">", "")))
		// A sidecar that gives up or is killed leaves its lease behind for a few seconds.
		e.checkLastStop(ctx)
		e.checkLogIsOpen()
	default:
		e.findings.add(sidecarsCheck, Fault, "no sidecar named %s is running, so nothing is delivered", name).
			fix("start a sidecar; if one has been started, its log says what it is waiting for").
			command(serve)
		e.checkLastStop(ctx)
		e.checkLogIsOpen()
	}
	e.skipStatusChecks("no sidecar answers")
}

func (e *exam) skipStatusChecks(reason string) {
	e.findings.add(partitionsCheck, Skipped, "%s", reason)
	e.findings.add(targetsCheck, Skipped, "%s", reason)
}

// hasNeverRun reports whether it is certain that no sidecar has ever run in this deployment. The log
// alone does not show that one has: an empty log with no assignment was created by hand.
func (e *exam) hasNeverRun(ctx context.Context) bool {
	log := e.logStream()
	isLogEmpty := log.info != nil && log.info.State.LastSeq == 0
	if !log.isMissing() && !isLogEmpty {
		return false
	}
	if log.isMissing() && e.controlBucket().info == nil {
		return true
	}
	_, err := askJetStream(ctx, e.asker, e.fleetStore().Read)
	return errors.Is(err, assignment.ErrNoPlan)
}

func (e *exam) fleetStore() fleet.Store {
	return fleet.NewStore(e.js, provision.BucketNamed(e.js, e.config.Names.ControlBucket()), "")
}

// hasLiveLease reports whether it is certain that an instance has lately renewed its lease.
func (e *exam) hasLiveLease(ctx context.Context) bool {
	report, err := askJetStream(ctx, e.asker, e.fleetStore().Describe)
	isLive := func(in assignment.InstanceReport) bool { return in.State != "silent" }
	return err == nil && slices.ContainsFunc(report.Instances, isLive)
}

// checkLogIsOpen reports a log that the last sidecar has left closed. A running sidecar reports that itself.
func (e *exam) checkLogIsOpen() {
	log := e.logStream()
	if log.info == nil {
		return
	}
	if _, isClosed := jetstream.AsOpen(e.config.Names, log.info); isClosed {
		e.findings.add(sidecarsCheck, Fault, "storage is full, or was when the last sidecar stopped, "+
			`so stream %s is closed and publishers get "no responders"`, log.name).
			fix("start a sidecar, which opens the log once there is room")
	}
}

// checkLastStop reports the error that the last sidecar stopped with, if it left one in the bucket,
// and if checkStream has not reported the same fault.
func (e *exam) checkLastStop(ctx context.Context) {
	cause, _ := askJetStream(ctx, e.asker, func(ctx context.Context) (string, error) {
		return marker.LastStop(ctx, e.js, e.config.Names)
	})
	isReported := slices.ContainsFunc(e.reportedReasons, func(reason string) bool {
		return strings.HasSuffix(cause, reason)
	})
	if cause != "" && !isReported {
		e.findings.addError(sidecarsCheck, cause, seeSidecarLog)
	}
}

// checkProblems reports the problems in the status, except those that another check covers.
func (e *exam) checkProblems(status *api.StatusReply) {
	for _, problem := range status.Problems {
		isAboutOwners := strings.HasSuffix(problem, awaitingClaimSuffix) || strings.Contains(problem, noInstanceWords)
		isAboutStream := slices.ContainsFunc(e.reportedReasons, func(reason string) bool {
			return strings.HasPrefix(problem, reason) || strings.HasSuffix(problem, reason)
		})
		// checkFormatLevel warns of an unfinished upgrade.
		isAboutUpgrade := strings.Contains(problem, olderVersionWords)
		if !isAboutOwners && !isAboutStream && !isAboutUpgrade && problem != api.NoneStarted {
			e.findings.addError(sidecarsCheck, problem, seeSidecarLog)
		}
	}
	e.findings.pass(sidecarsCheck, "%d running, with %d pending and %d overdue",
		len(status.Instances), status.Pending, status.Overdue)
}

// checkFormatLevel warns of an upgrade that is not finished. The first release's status has no level.
func (e *exam) checkFormatLevel(status *api.StatusReply) {
	inForce := max(status.FormatLevel, 1)
	if inForce < int(level.Current) {
		e.findings.add(sidecarsCheck, Warning,
			"the deployment is at format level %d and this delayer at %d, so upgraded instances wait and own nothing",
			inForce, level.Current).
			fix("upgrade the remaining instances; the level rises by itself once the last of them has stopped")
	}
}

// checkPartitions looks for partitions with no owner, and for vacant instance indexes.
func (e *exam) checkPartitions(status *api.StatusReply) {
	var unowned []int
	for _, partition := range status.Partitions {
		if partition.Owner == "" {
			unowned = append(unowned, partition.Partition)
		}
	}
	if len(unowned) > 0 {
		e.findings.add(partitionsCheck, Fault, "no instance is dispatching partitions %s, so their messages wait",
			assignment.Ranges(unowned)).
			fix("a takeover needs about 5 s; if this lasts longer, see the log of the instance that they are moving to").
			command(e.commands.delayer("assign", "show"))
	}
	if len(status.Vacant) > 0 {
		e.findings.add(partitionsCheck, Warning,
			"instance index %s of %d is vacant, so the running instances have adopted its partitions",
			assignment.Ranges(status.Vacant), status.InstanceCount).
			fix(fmt.Sprintf("start an instance with --instance-index %d, or let the count follow the instances",
				status.Vacant[0])).
			command(e.commands.delayer("assign", "scale", "auto"))
	}
	e.findings.pass(partitionsCheck, "each of the %d partitions has an owner", len(status.Partitions))
}

// checkTargets reports the targets that refuse messages, and the patterns that are paused.
func (e *exam) checkTargets(ctx context.Context, status *api.StatusReply) {
	for _, refusal := range status.Refusals {
		e.reportRefusal(ctx, refusal)
	}
	// The status lists only the targets that have refused for longest.
	if unlisted := status.Refusing - len(status.Refusals); unlisted > 0 {
		e.findings.add(targetsCheck, Fault, "%d more targets refuse messages", unlisted).
			fix("fix the targets above, and run the doctor again")
	}
	for _, paused := range status.Paused {
		e.findings.add(targetsCheck, Warning, "%s is paused", paused.Subject).
			fix("if the pause is not intended, resume it").
			command(e.commands.delayer("resume", paused.Subject))
	}
	e.findings.pass(targetsCheck, "no target refuses messages")
}

// isElsewhere reports whether it is certain that a target's stream is not in the JetStream that has the log.
func (e *exam) isElsewhere(ctx context.Context, name string) bool {
	_, err := askJetStream(ctx, e.asker, func(ctx context.Context) (natsjs.Stream, error) { return e.js.Stream(ctx, name) })
	return errors.Is(err, natsjs.ErrStreamNotFound)
}

// reportRefusal adds a fault for a target that refuses messages, with advice that fits the reason.
func (e *exam) reportRefusal(ctx context.Context, r api.Refusal) {
	duration := max(time.Since(r.Since), 0).Round(time.Second)
	finding := e.findings.add(targetsCheck, Fault, "%s has refused messages for %s, with %d waiting: %s",
		r.Subject, duration, r.Waiting, r.Reason)

	afterPrefix, isFromStream := strings.CutPrefix(r.Reason, streamRefusalPrefix)
	switch {
	case isFromStream:
		streamName, _, _ := strings.Cut(afterPrefix, ": ")
		const advice = "make room in that stream, or raise its limits"
		if e.isElsewhere(ctx, streamName) {
			finding.fix(advice + "; it is in another domain or account, so use its --js-domain or a login of its account")
		} else {
			finding.fix(advice).command(e.commands.nats("stream", "info", streamName))
		}
	case strings.Contains(r.Reason, searchFailedWords):
		finding.fix("check that the stream is up, and allow the sidecar's login STREAM.MSG.GET on it")
	case strings.Contains(r.Reason, deniedWords):
		finding.fix(`allow the sidecar's login to publish to "` + r.Subject + `"`)
	case strings.Contains(r.Reason, noSubscriberWords):
		finding.fix("start its subscriber, or create a stream that captures the subject; " +
			"this command lists the waiting messages").
			command(e.commands.delayer("ls", r.Subject))
	default:
		finding.fix(`if that gives no fix, see the logs of the server and the sidecar, and run "delayer doctor" ` +
			"with the sidecar's login; this command lists the waiting messages").
			command(e.commands.delayer("ls", r.Subject))
	}
}
