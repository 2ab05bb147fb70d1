package sidecar

import (
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/jetstream"
)

// startAtLevelOne leaves the log as an owner of format level 1 would have, with one message in flight. Users
// go on publishing while the sidecars start, so their entries race with the first claims of level 2.
func (w *world) startAtLevelOne() {
	w.counts["starts at level 1"]++
	configs, err := jetstream.Deployment{Partitions: simPartitions, Replicas: w.conditions.replicas}.StreamConfigs()
	must(err)
	for _, config := range configs {
		w.broker.create(config)
	}
	for number := range simPartitions {
		manifest := codec.EncodeManifest(&codec.Manifest{File: "0-0", Empty: true, Level: level.One})
		w.broker.store(w.broker.named(w.names.IndexStream()),
			&nats.Msg{Subject: w.names.InPartition(number, "manifest"), Data: manifest}, false)
		w.storeRecord(number, &model.Record{Epoch: 1, Claim: &model.Claim{Level: level.One, Owner: "old", Settings: model.Settings{
			History:      int64(time.Hour),
			HistoryLimit: historyBytes / simPartitions,
			IndexLimit:   1 << 30,
			RetryFor:     int64(w.conditions.retryFor),
		}}})
	}

	if w.conditions.sourced {
		w.setSourcesAtLevelOne()
	}

	const subject = "a"
	w.users.schedule(subject, "", time.Now())
	inFlight := w.users.sent[0]
	inFlight.failed = true
	w.storeRecord(w.names.Partition(subject, simPartitions), &model.Record{
		Epoch:    1,
		Barrier:  time.Now().UnixNano(),
		Releases: []model.Release{{Seq: inFlight.seq}},
	})
	w.repeat(10*time.Millisecond, startsEnd, func() { w.users.schedule(replySubject, "", w.users.dueSoon()) })
}

func (w *world) storeRecord(partition int, record *model.Record) {
	msg := &nats.Msg{Subject: w.names.InPartition(partition, "rec"), Data: codec.EncodeRecord(record)}
	w.broker.store(w.broker.named(w.names.LogStream()), msg, false)
}

// observeClaim notes a claim that the broker has stored, and returns its description for the trace.
func (w *world) observeClaim(partition int, record *model.Record) string {
	if record.Epoch == w.users.epochs[partition] {
		w.counts["claims with new settings"]++
		return "settings changed in"
	}
	w.counts["claims"]++
	w.users.epochs[partition] = record.Epoch
	w.users.levels[partition] = record.Claim.Level
	return "claimed"
}

// anyAtLevelOne reports whether some partition has not been claimed at level 2 yet.
func (u *users) anyAtLevelOne() bool { return slices.Contains(u.levels[:], level.One) }

// changeSettings changes the settings that a host goes by, and so those of the partitions that it owns.
func (w *world) changeSettings(h *host) {
	w.note("host %d gets other settings", h.number)
	h.extraHistory.Add(int64(time.Hour))
	if h.session != nil {
		h.session.partitions.WakeAll()
	}
}

// auditLevel requires that a message which needs level 2 was refused if, and only if, it was stored at level 1.
func (u *users) auditLevel(m *sentMessage, final model.Message) {
	if m.atLevelOne {
		u.ran(checkLevel)
	}
	refused := final.Fault != nil && final.Fault.Code == problem.BadValue
	if refused != m.isRefused() {
		u.fail("P1: %v is %q, and was not read by the level in force where it was stored", m, final.State)
	}
}

func (m *sentMessage) isRefused() bool { return m.atLevelOne && m.subject == replySubject }
