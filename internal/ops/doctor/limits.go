package doctor

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/deadstore"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
)

// checkLimits checks the limits of the account and of each stream. If account is nil, err says why.
func (e *exam) checkLimits(account *natsjs.AccountInfo, err error) {
	var tier natsjs.Tier
	if account == nil {
		e.findings.add(limitsCheck, Skipped, "the account's limits are unknown: %v", err)
	} else if found, exists := tierOf(account, e.wantedReplicas()); exists {
		tier = found
		e.checkAccount(&tier)
	} else {
		e.findings.add(limitsCheck, Skipped, "the account has no limits for streams with %d replicas", e.wantedReplicas())
	}

	e.checkBudgetIsInForce()
	for i, spec := range e.specs() {
		e.checkStreamRoom(e.streams[i])
		e.checkConsumerRoom(e.streams[i], spec.Consumers, tier.Limits.MaxConsumers)
	}

	used := humanize.IBytes(tier.Store)
	if tier.Limits.MaxStore > 0 {
		e.findings.pass(limitsCheck, "the account uses %s of %s", used, humanize.IBytes(uint64(tier.Limits.MaxStore)))
	} else {
		e.findings.pass(limitsCheck,
			"the account uses %s, and has no limit but the server's disk and max_file_store", used)
	}
}

// raiseAccountLimit returns the advice to raise one of the account's limits.
func raiseAccountLimit(limit string) string {
	return "raise the account's " + limit + ", in the server's config or in its JWT"
}

// checkAccount checks that the account has room for the deployment, including any streams that a
// sidecar has yet to create.
func (e *exam) checkAccount(tier *natsjs.Tier) {
	var missing []natsjs.StreamConfig
	for i, spec := range e.specs() {
		if e.streams[i].isMissing() {
			missing = append(missing, spec.Config)
		}
	}
	e.checkAccountStorage(tier, len(missing) > 0)
	if len(missing) == 0 {
		return
	}

	maxStreams := tier.Limits.MaxStreams
	neededStreams := tier.Streams + len(missing)
	if maxStreams > 0 && neededStreams > maxStreams {
		e.findings.add(limitsCheck, Fault, "the account may have %d streams and has %d, and delayer needs %d more",
			maxStreams, tier.Streams, len(missing)).
			fix(raiseAccountLimit(fmt.Sprint("max_streams to ", neededStreams)))
	}

	e.checkBudgetFits(tier, missing)
}

// checkAccountStorage checks the account's limit on file storage, which is negative if there is none.
func (e *exam) checkAccountStorage(tier *natsjs.Tier, needsNewStreams bool) {
	limit := tier.Limits.MaxStore
	switch {
	case limit == 0:
		e.findings.add(limitsCheck, Fault, "the account has no file storage").
			fix(raiseAccountLimit("max_file"))
	case provision.IsNearLimit(tier.Store, limit):
		e.findings.add(limitsCheck, Fault, "the account's storage is nearly full: %s of %s",
			humanize.IBytes(tier.Store), humanize.IBytes(uint64(limit))).
			fix(raiseAccountLimit("max_file") + ", or free some storage").
			command(e.commands.nats("stream", "report"))
	case needsNewStreams && limit > 0 && tier.ReservedStore >= uint64(limit):
		e.findings.add(limitsCheck, Fault, "other streams' max_bytes reserve all of the account's %s",
			humanize.IBytes(uint64(limit))).
			fix(raiseAccountLimit("max_file") + ", or lower the max_bytes of those streams").
			command(e.commands.nats("stream", "report"))
	}
}

// checkStreamRoom checks whether a stream is close to its own limits on bytes and messages.
func (e *exam) checkStreamRoom(s stream) {
	if s.info == nil {
		return
	}
	discardsOld := s.info.Config.Discard != natsjs.DiscardNew
	if text := deadstore.NearlyFull(s.info); text != "" && s.name == e.config.Names.DeadStream() {
		e.reportedReasons = append(e.reportedReasons, text)
		if discardsOld {
			e.findings.add(limitsCheck, Warning, "%s", text).fix(deadstore.RoomFix)
		}
	}
	// Nothing is refused by a stream that discards old messages.
	if discardsOld {
		return
	}
	for _, limit := range []struct {
		setting string
		flag    string
		used    uint64
		max     int64
	}{
		{"max_bytes", "--max-bytes=", s.info.State.Bytes, s.info.Config.MaxBytes},
		{"max_msgs", "--max-msgs=", s.info.State.Msgs, s.info.Config.MaxMsgs},
	} {
		if !provision.IsNearLimit(limit.used, limit.max) {
			continue
		}
		finding := e.findings.add(limitsCheck, Fault, "stream %s is nearly full: it uses %d, and its %s is %d",
			s.name, limit.used, limit.setting, limit.max)
		if limit.setting == "max_bytes" && e.hasBudget() {
			advice := "restart the sidecars with a higher --max-bytes"
			if s.name == e.logStream().name {
				advice = "if no sidecar runs, start one, which empties the log; otherwise " + advice
			}
			finding.fix(advice)
			continue
		}
		doubled := 2 * max(limit.max, int64(limit.used))
		finding.fix("raise the limit").command(e.commands.nats("stream", "edit", s.name, fmt.Sprint(limit.flag, doubled)))
	}
}

// hasBudget reports whether the streams' limits are shares of --max-bytes. Such limits must be raised together,
// because the pages must be able to take a full log. With no sidecar to ask, the limits themselves show it.
func (e *exam) hasBudget() bool {
	d := e.config.Names
	isUnlimited := func(s stream) bool {
		isShared := s.name == d.LogStream() || s.name == d.PagesStream() || s.name == d.IndexStream()
		return isShared && (s.info == nil || s.info.Config.MaxBytes <= 0)
	}
	return e.config.Budget > 0 || !slices.ContainsFunc(e.streams, isUnlimited)
}

// consumersToAllow returns a max_consumers of the account that lets one more instance start on every stream.
func (e *exam) consumersToAllow() int {
	const mostPerInstance = 4
	allow := mostPerInstance
	for i, spec := range e.specs() {
		if info := e.streams[i].info; info != nil && spec.Consumers > 0 {
			allow = max(allow, info.State.Consumers+spec.Consumers+min(len(info.Config.Sources), 1))
		}
	}
	return allow
}

// checkConsumerRoom checks that one more instance could create the consumers that it needs on a
// stream. The account's limit on consumers applies to each stream separately.
func (e *exam) checkConsumerRoom(s stream, perInstance, accountLimit int) {
	var existing, limit int
	if s.info != nil {
		existing = s.info.State.Consumers
		limit = s.info.Config.MaxConsumers
		if len(s.info.Config.Sources) > 0 && perInstance > 0 {
			perInstance++ // The sources' keeper reads the log too.
		}
	}
	// A limit of zero or less means no limit.
	isAccountLimit := accountLimit > 0 && (limit <= 0 || accountLimit <= limit)
	if isAccountLimit {
		limit = accountLimit
	}
	needed := existing + perInstance
	if perInstance == 0 || limit <= 0 || needed <= limit {
		return
	}

	status := Warning
	if limit < perInstance || existing >= limit {
		status = Fault
	}
	finding := e.findings.add(limitsCheck, status,
		"stream %s may have %d consumers and has %d, and an instance that starts needs up to %d",
		s.name, limit, existing, perInstance)
	if isAccountLimit {
		finding.fix(raiseAccountLimit(fmt.Sprintf("max_consumers to %d or more", e.consumersToAllow())))
	} else {
		finding.fix("raise the limit").
			command(e.commands.nats("stream", "edit", s.name, fmt.Sprint("--max-consumers=", 2*needed)))
	}
}
