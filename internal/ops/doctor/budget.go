package doctor

import (
	"fmt"

	"github.com/dustin/go-humanize"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/budget"
	"github.com/nats-delayer/delayer/jetstream"
)

// This file has the checks that concern --max-bytes.

// checkBudgetFits checks that the account would take the missing streams with the limits that they would get.
func (e *exam) checkBudgetFits(tier *natsjs.Tier, missing []natsjs.StreamConfig) {
	size := e.config.Budget
	if size == 0 {
		if tier.Limits.MaxBytesRequired {
			e.adviseBudget(tier, "the account requires max_bytes, so a sidecar cannot create its streams without --max-bytes")
		}
		return
	}

	var needed int64
	for _, config := range missing {
		needed += config.MaxBytes
		if most := tier.Limits.StoreMaxStreamBytes; most > 0 && config.MaxBytes > most {
			e.adviseBudget(tier, fmt.Sprintf("--max-bytes %s gives %s %s, and the account allows one stream %s",
				size, config.Name, sizeText(config.MaxBytes), sizeText(most)))
			return
		}
	}
	if free, isLimited := e.unreserved(tier); isLimited && needed > free {
		e.adviseBudget(tier, fmt.Sprintf("with --max-bytes %s the missing streams reserve %s, "+
			"and the account has %s left for streams with %s",
			size, sizeText(needed), sizeText(free), replicaCount(e.wantedReplicas())))
	}
}

// unreserved returns how many bytes of max_bytes the account still grants to new streams.
func (e *exam) unreserved(tier *natsjs.Tier) (free int64, isLimited bool) {
	free = max(tier.Limits.MaxStore-int64(tier.ReservedStore), 0)
	if len(e.account.Tiers) == 0 {
		// Only an account without tiers counts every replica.
		free /= int64(e.wantedReplicas())
	}
	return free, tier.Limits.MaxStore > 0
}

// adviseBudget adds a fault, whose fix is a --max-bytes that the account allows: half of what is free, to leave
// room for the users' own streams, but at most 1 GiB.
func (e *exam) adviseBudget(tier *natsjs.Tier, text string) {
	const mebibyte = 1 << 20
	size := int64(1 << 30)
	if free, isLimited := e.unreserved(tier); isLimited {
		size = min(size, max(free/2, min(free, int64(budget.Min))))
	}
	if most := tier.Limits.StoreMaxStreamBytes; most > 0 {
		size = min(size, min(most, size)*100/int64(budget.Pages))
	}

	finding := e.findings.add(limitsCheck, Fault, "%s", text)
	if size < int64(budget.Min) {
		finding.fix(raiseAccountLimit("max_file or disk_max_stream_bytes") +
			", because --max-bytes is at least " + budget.Min.String())
		return
	}
	layout := e.config.Layout
	layout.Budget = budget.Budget(size / mebibyte * mebibyte)
	e.advisedBudget = layout.Budget
	finding.fix("give a --max-bytes that the account allows").command(e.commands.withLayout("serve", layout))
}

// checkBudgetIsInForce checks that the streams have their shares of --max-bytes.
func (e *exam) checkBudgetIsInForce() {
	var infos []*natsjs.StreamInfo
	for _, s := range e.streams {
		infos = append(infos, s.info)
	}
	if err := jetstream.CompareLimits(e.config.Layout, e.specs(), infos); err != nil {
		e.reportedReasons = append(e.reportedReasons, err.Error())
		e.findings.addError(limitsCheck, err.Error(), "").
			command(e.commands.withLayout("provision", e.config.Layout, "--apply"))
	}
}

func sizeText(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
