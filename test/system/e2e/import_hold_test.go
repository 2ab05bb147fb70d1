package e2e

import (
	"testing"

	"github.com/nats-delayer/delayer/internal/wire/transfer"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestAHoldOnEverySubjectIsInForceWhereItWasExported(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 2})
	// Each partition counts the hold from its own entry. Here the first partition's ends last.
	for subject, hold := range map[string]string{"_DELAYER.0.all": "1h30s", "_DELAYER.1.all": "1h"} {
		rig.Must(r.JS.PublishMsg(r.Ctx(), rig.Msg(subject, "", "Delayer-Cancel-Tag:t", "Delayer-Hold:"+hold)))(t)
	}
	report := importAndReport(r, exportOf(r), "--dry-run")
	rig.Equal(t, "in force", report.InForce, transfer.ControlCounts{Holds: 1})
}
