package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/natsx/marker"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/ops/shell"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

func askSidecar[Reply any](ctx context.Context, e *exam, verb string) (Reply, error) {
	return ask(ctx, e, func(ctx context.Context) (Reply, error) {
		return api.Call[Reply](ctx, e.conn, e.Names.API(verb, ""), struct{}{})
	})
}

// takeSettings fills in what was not given.
func (e *exam) takeSettings(ctx context.Context) error {
	settings, err := askSidecar[api.SettingsReply](ctx, e, api.Settings)
	if err != nil {
		return err
	}
	if e.Replicas = cmp.Or(e.Replicas, settings.Replicas); e.Subjects == nil {
		e.Subjects = settings.Subjects
	}
	switch {
	case settings.Prefix != e.Names.Prefix:
		e.add(sidecars, Fault, "they run with the prefix %s, not %s", settings.Prefix, e.Names.Prefix).fix("give --prefix "+settings.Prefix+" to each command and client", "")
	case e.log().isMissing():
		e.add(sidecars, Fault, "a sidecar answers, but its log is not in this JetStream").
			fix("give the --js-domain that it runs with; a sidecar started here would be a second deployment on the same subjects", "")
	}
	return nil
}

func (e *exam) delayer(arguments ...string) string {
	if e.Names.Name != names.DefaultName {
		arguments = append(arguments, "--name="+e.Names.Name)
	}
	if e.Names.Prefix != names.DefaultPrefix {
		arguments = append(arguments, "--prefix="+e.Names.Prefix)
	}
	return "delayer " + shell.Join(slices.Concat(arguments, e.Reach)...)
}

func (e *exam) serveCommand() string {
	arguments := []string{"serve"}
	if e.Subjects != nil && !slices.Equal(e.Subjects, []string{">"}) {
		arguments = append(arguments, "--subjects="+strings.Join(e.Subjects, ","))
	}
	if e.Partitions > 0 {
		arguments = append(arguments, fmt.Sprint("--partitions=", e.Partitions))
	}
	if count := e.wantedReplicas(); count > 1 {
		arguments = append(arguments, fmt.Sprint("--replicas=", count))
	}
	return e.delayer(arguments...)
}

// checkSidecars takes the error of the request for their settings.
func (e *exam) checkSidecars(ctx context.Context, err error) {
	answers := err == nil
	var status api.StatusReply
	if answers {
		status, err = askSidecar[api.StatusReply](ctx, e, api.Status)
	}
	reason := "no sidecar answers"
	switch {
	case err == nil:
		e.checkProblems(&status)
		e.checkPartitions(&status)
		e.checkTargets(&status)
		return
	case errors.As(err, new(obstacle)):
		if reason = err.Error(); answers {
			e.pass(sidecars, "a sidecar answers")
		} else {
			e.skipped(sidecars, err)
		}
	case !errors.Is(err, nats.ErrNoResponders):
		e.add(sidecars, Fault, "a sidecar listens, but gives no answer: %v", err).fix("see its log, and that it may publish to this login's inboxes", "")
	case e.hasNeverRun(ctx):
		e.add(sidecars, Warning, "no sidecar named %s has run here yet", e.Names.Name).fix("start one, or check --name", e.serveCommand())
	default:
		e.add(sidecars, Fault, "no sidecar named %s is running, so nothing is delivered", e.Names.Name).
			fix("start one; if one is up, its log says what it waits for", e.serveCommand())
		e.checkLastStop(ctx)
	}
	e.add(partitions, Skipped, "%s", reason)
	e.add(targets, Skipped, "%s", reason)
}

// checkLastStop passes on why a sidecar gave up, unless another check has found the same.
func (e *exam) checkLastStop(ctx context.Context) {
	cause, _ := askJetStream(ctx, e, func(ctx context.Context) (string, error) { return marker.LastStop(ctx, e.js, e.Names) })
	if cause != "" && !slices.ContainsFunc(e.told, func(told string) bool { return strings.HasSuffix(cause, told) }) {
		e.addOwn(sidecars, cause, "see its log")
	}
}

// hasNeverRun is false if that is unknown. A log with no assignment and no message was made by hand.
func (e *exam) hasNeverRun(ctx context.Context) bool {
	log := e.log()
	if !log.isMissing() && (log.info == nil || log.info.State.LastSeq > 0) {
		return false
	}
	if log.isMissing() && e.streams[len(e.streams)-1].info == nil {
		return true
	}
	_, err := askJetStream(ctx, e, fleet.NewStore(e.js, provision.BucketNamed(e.js, e.Names.ControlBucket()), "").Read)
	return errors.Is(err, fleet.ErrNoPlan)
}

// checkProblems passes on those that no other check has.
func (e *exam) checkProblems(status *api.StatusReply) {
	for _, problem := range status.Problems {
		aboutOwners := strings.HasSuffix(problem, "for an instance to claim them") || strings.Contains(problem, "has no instance to answer for it")
		if !aboutOwners && !slices.ContainsFunc(e.told, func(told string) bool { return strings.HasPrefix(problem, told) }) {
			e.addOwn(sidecars, problem, "see the sidecar's log")
		}
	}
	e.pass(sidecars, "%d running, with %d pending and %d overdue", len(status.Instances), status.Pending, status.Overdue)
}

func (e *exam) checkPartitions(status *api.StatusReply) {
	var unowned []int
	for _, p := range status.Partitions {
		if p.Owner == "" {
			unowned = append(unowned, p.Partition)
		}
	}
	if unowned != nil {
		e.add(partitions, Fault, "no instance is at work on partitions %s, so their messages wait", fleet.Ranges(unowned)).
			fix("a takeover needs about 5 s; if this lasts, see the log of the instance that they wait for", e.delayer("assign", "show"))
	}
	if len(status.Vacant) > 0 {
		e.add(partitions, Warning, "index %s of %d is vacant, and the running instances stand in for it", fleet.Ranges(status.Vacant), status.InstanceCount).
			fix("start an instance with --instance-index "+strconv.Itoa(status.Vacant[0])+", or let the count follow the instances", e.delayer("assign", "scale", "auto"))
	}
	e.pass(partitions, "each of the %d has an owner", len(status.Partitions))
}

func (e *exam) checkTargets(status *api.StatusReply) {
	for _, r := range status.Refusals {
		finding := e.add(targets, Fault, "%s has refused for %s, with %d waiting: %s", r.Subject, max(time.Since(r.Since), 0).Round(time.Second), r.Waiting, r.Reason)
		switch stream, _, _ := strings.Cut(strings.TrimPrefix(r.Reason, "stream "), ": "); {
		case strings.HasPrefix(r.Reason, "stream "):
			finding.fix("make room in that stream, or raise its limits", e.nats("stream", "info", stream))
		case strings.Contains(r.Reason, "the search for it failed"):
			finding.fix("see that the stream is up, and allow the sidecar's login STREAM.MSG.GET on it", "")
		case strings.Contains(r.Reason, "permissions"):
			finding.fix(`allow the sidecar's login to publish to "`+r.Subject+`"`, "")
		case strings.Contains(r.Reason, "listens"):
			finding.fix("start its subscriber, or create a stream that captures it; to see what waits, list it", e.delayer("ls", r.Subject))
		default:
			finding.fix("see the logs of the server and the sidecar; to see what waits, list it", e.delayer("ls", r.Subject))
		}
	}
	if more := status.Refusing - len(status.Refusals); more > 0 {
		e.add(targets, Fault, "%d more refuse", more).fix("put these right, and look again", "")
	}
	for _, paused := range status.Paused {
		e.add(targets, Warning, "%s is paused", paused.Subject).fix("if that is not meant, resume it", e.delayer("resume", paused.Subject))
	}
	e.pass(targets, "none refuses")
}
