package jetstream

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

const (
	defaultPartitions = 16
	// headroom keeps a message in the log far enough below max_payload for the headers that a
	// delivery or a dead letter adds. So a message too large to pass on is refused to its publisher.
	headroom = 8 << 10
)

// Layout is how the log is made.
type Layout struct {
	Names      names.Deployment
	Subjects   []string // the targets captured
	Partitions int      // zero for as many as the log has, or the default
	Replicas   int
}

// CheckServer refuses a server that lacks what delayer needs.
func CheckServer(version string) error {
	if version == "" {
		return nats.ErrDisconnected
	}
	if isBefore(version, 12) {
		return provision.Unusable("nats-server %s cannot partition subjects; upgrade it to 2.12 or later", version)
	}
	return nil
}

// isBefore reports whether a server is known to be older than 2.minor.
func isBefore(version string, minor int) bool {
	var gotMajor, gotMinor int
	_, err := fmt.Sscanf(version, "%d.%d", &gotMajor, &gotMinor)
	return err == nil && cmp.Or(cmp.Compare(gotMajor, 2), cmp.Compare(gotMinor, minor)) < 0
}

// Specs are the streams that Open creates and checks, the log first.
func (l Layout) Specs(maxPayload int64) []provision.Spec {
	// One consumer for the partitions that an instance has, one for those that arrive, and one that replaces both.
	log := provision.Spec{Config: l.logConfig(maxPayload), Consumers: 3, Check: func(got *natsjs.StreamConfig) error {
		_, err := l.checkLog(got, maxPayload)
		return err
	}}
	bodies, index := l.pageStreams()
	return []provision.Spec{log, bodies.spec(l.Replicas), index.spec(l.Replicas), l.deadSpec()}
}

func (l Layout) logConfig(maxPayload int64) natsjs.StreamConfig {
	subjects := []string{l.Names.Inner("*", recordToken), l.Names.Inner("*", everyToken)}
	for _, target := range l.Subjects {
		subjects = append(subjects, l.Names.Publish(target))
	}
	return natsjs.StreamConfig{
		Name:        l.Names.LogStream(),
		Description: "delayer's log of schedules, cancels and records",
		Subjects:    subjects,
		SubjectTransform: &natsjs.SubjectTransformConfig{
			Source:      l.Names.Publish(">"),
			Destination: l.Names.Inner(fmt.Sprintf("{{partition(%d)}}", cmp.Or(l.Partitions, defaultPartitions)), entryToken, ">"),
		},
		Discard:    natsjs.DiscardNew,
		MaxMsgSize: int32(max(maxPayload-headroom, maxPayload/2)),
		Replicas:   l.Replicas,
		Metadata:   provision.FormatMetadata(),
	}
}

// checkLog returns the number of partitions that the log has.
func (l Layout) checkLog(got *natsjs.StreamConfig, maxPayload int64) (int, error) {
	if err := provision.CheckFormat(got); err != nil {
		return 0, err
	}
	var transform natsjs.SubjectTransformConfig
	if got.SubjectTransform != nil {
		transform = *got.SubjectTransform
	}
	var partitions int
	if _, count, found := strings.Cut(transform.Destination, "partition("); found {
		_, _ = fmt.Sscanf(count, "%d", &partitions) // left at zero, it is a finding below
	}
	if partitions > 0 && l.Partitions > 0 && partitions != l.Partitions {
		return 0, provision.Unusable("stream %s has %d partitions, not %d, and that is fixed once it is created; use --partitions %[2]d, or another --name",
			got.Name, partitions, l.Partitions)
	}
	l.Partitions = cmp.Or(partitions, l.Partitions)
	want := l.logConfig(maxPayload)
	if gotSubjects, wantSubjects := sortedList(got.Subjects), sortedList(want.Subjects); gotSubjects != wantSubjects {
		return 0, provision.Unusable("stream %s has the subjects %s, but --prefix and --subjects ask for %s; change the flags, or the stream with \"nats stream edit %[1]s\"",
			got.Name, gotSubjects, wantSubjects)
	}

	var findings provision.Findings
	requireSafe(&findings, got)
	provision.Require(&findings, "subject_transform", transform, *want.SubjectTransform,
		"--transform-source="+want.SubjectTransform.Source, "--transform-destination="+want.SubjectTransform.Destination)
	if got.MaxMsgSize <= 0 || got.MaxMsgSize > want.MaxMsgSize {
		findings = append(findings, provision.Finding{
			Text: fmt.Sprintf("max_msg_size is %d and must be at most %d, to leave room under the server's max_payload", got.MaxMsgSize, want.MaxMsgSize),
			Edit: []string{fmt.Sprint("--max-msg-size=", want.MaxMsgSize)},
		})
	}
	return partitions, findings.Err(got.Name)
}

// requireSafe requires that only the sidecar removes messages, and that it can.
func requireSafe(findings *provision.Findings, got *natsjs.StreamConfig) {
	findings.Keeps(got)
	provision.Require(findings, "max_msgs_per_subject", max(got.MaxMsgsPerSubject, -1), -1, "--max-msgs-per-subject=-1")
	provision.Require(findings, "allow_rollup_hdrs", got.AllowRollup, false, "--no-allow-rollup")
	provision.Require(findings, "allow_msg_ttl", got.AllowMsgTTL, false)
	provision.Require(findings, "allow_msg_schedules", got.AllowMsgSchedules, false)
	provision.Require(findings, "allow_msg_counter", got.AllowMsgCounter, false)
	provision.Require(findings, "deny_purge", got.DenyPurge, false)
	if got.PersistMode == natsjs.AsyncPersistMode {
		*findings = append(*findings, provision.Finding{Text: "persist_mode is async and must be default"})
	}
}

func sortedList(values []string) string {
	return strings.Join(slices.Sorted(slices.Values(values)), ",")
}

// deadSpec leaves the limits to the operator, who may want dead letters to age out.
func (l Layout) deadSpec() provision.Spec {
	subject := l.Names.Dead(">")
	config := natsjs.StreamConfig{
		Name:        l.Names.DeadStream(),
		Description: "messages that delayer refused or could not deliver",
		Subjects:    []string{subject},
		Discard:     natsjs.DiscardNew,
		Replicas:    l.Replicas,
		Metadata:    provision.FormatMetadata(),
	}
	return provision.Spec{Config: config, Check: func(got *natsjs.StreamConfig) error {
		if err := provision.CheckFormat(got); err != nil {
			return err
		}
		var findings provision.Findings
		provision.Require(&findings, "subjects", sortedList(got.Subjects), subject, "--subjects="+subject)
		provision.Require(&findings, "no_ack", got.NoAck, false, "--ack")
		provision.Require(&findings, "sealed", got.Sealed, false)
		// A letter that can never be stored would hold up those behind it.
		provision.Require(&findings, "max_msg_size", max(got.MaxMsgSize, -1), -1, "--max-msg-size=-1")
		if got.Retention == natsjs.InterestPolicy {
			findings = append(findings, provision.Finding{Text: "retention is Interest and must be Limits or WorkQueue", Edit: []string{"--retention=limits"}})
		}
		return findings.Err(got.Name)
	}}
}
