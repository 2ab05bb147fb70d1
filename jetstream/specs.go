package jetstream

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/budget"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// This file describes the deployment's four streams: how each is created, and which settings it must
// have if it exists already.

// Each of a partition's subjects is _<name>.<partition>.<token>, with one of these tokens.
const (
	// These are in the log.
	entryToken         = "in"  // an entry; the target subject follows
	partitionWideToken = "all" // an entry that applies to every subject of the partition
	recordToken        = "rec" // a record

	// This is in the stream of bodies.
	bodyToken = "body" // a body page; the file, the page and the part follow

	// These are in the index stream.
	indexToken    = "index"    // an index page; the file, the page and the part follow
	manifestToken = "manifest" // a manifest
)

const (
	defaultPartitions = 16

	// headroom is how far the log's max_msg_size is below the server's max_payload. It leaves space
	// for the headers that a delivery or a dead letter adds. A message that would be too large to
	// deliver is therefore refused when it is published, while its publisher can still be told.
	headroom = 8 << 10

	// logConsumers is the highest number of consumers that an instance has on the log: one for the
	// partitions that it has, one for partitions that are catching up, and one that replaces both.
	logConsumers = 3
)

// Specs describes the streams that OpenStreams creates and checks: the log, the stream of bodies,
// the index stream and the dead-letter stream, in that order.
//
// It is for the sidecar, and is not part of the public API.
func Specs(layout streams.Layout, maxPayload int64) []provision.Spec {
	return []provision.Spec{
		logSpec(layout, maxPayload),
		bodyStreamSpec(layout),
		indexStreamSpec(layout),
		deadLetterSpec(layout),
	}
}

func logSpec(layout streams.Layout, maxPayload int64) provision.Spec {
	return provision.Spec{
		Config:    logConfig(layout, maxPayload),
		Check:     func(got *natsjs.StreamConfig) error { return checkLog(got, layout, maxPayload) },
		Consumers: logConsumers,
	}
}

// logConfig returns the config of a new log. Its subject transform hashes each published subject to
// a partition, so a cancel is stored in the same partition as the message that it names.
func logConfig(layout streams.Layout, maxPayload int64) natsjs.StreamConfig {
	d := layout.Names
	subjects := []string{d.Inner("*", recordToken), d.Inner("*", partitionWideToken)}
	for _, target := range layout.Subjects {
		subjects = append(subjects, d.Publish(target))
	}
	partition := fmt.Sprintf("{{partition(%d)}}", cmp.Or(layout.Partitions, defaultPartitions))
	return natsjs.StreamConfig{
		Name:        d.LogStream(),
		Description: "delayer's log of schedules, cancels and records",
		Subjects:    subjects,
		SubjectTransform: &natsjs.SubjectTransformConfig{
			Source:      d.Publish(">"),
			Destination: d.Inner(partition, entryToken, ">"),
		},
		Discard:    natsjs.DiscardNew,
		MaxBytes:   layout.Budget.Of(budget.Log),
		MaxMsgSize: int32(max(maxPayload-headroom, maxPayload/2)),
		Replicas:   layout.Replicas,
		Metadata:   provision.FormatMetadata(),
	}
}

// partitionsOf reads the number of partitions from a log's subject transform. It returns 0 if the
// transform is missing or does not partition.
func partitionsOf(log *natsjs.StreamConfig) int {
	if log.SubjectTransform == nil {
		return 0
	}
	_, arguments, _ := strings.Cut(log.SubjectTransform.Destination, "partition(")
	var partitions int
	_, _ = fmt.Sscanf(arguments, "%d", &partitions) // On failure, partitions stays 0.
	return partitions
}

// checkLog checks that an existing log matches the layout, and that its settings are safe.
func checkLog(got *natsjs.StreamConfig, layout streams.Layout, maxPayload int64) error {
	if err := provision.CheckFormat(got); err != nil {
		return err
	}

	partitions := partitionsOf(got)
	if partitions > 0 && layout.Partitions > 0 && partitions != layout.Partitions {
		return provision.Unusable("stream %s has %d partitions, not %d, and that is fixed once it is created; "+
			`use --partitions %[2]d; to change the number, run "delayer export" there and "delayer import" in a new `+
			`deployment, as in "Changing the number of partitions" in docs/guides/export.md`, got.Name, partitions, layout.Partitions)
	}
	if partitions != 0 {
		layout.Partitions = partitions
	}
	want := logConfig(layout, maxPayload)

	gotSubjects := sortedList(openSubjects(layout.Names, got.Subjects))
	wantSubjects := sortedList(want.Subjects)
	if gotSubjects != wantSubjects {
		return provision.Unusable("stream %s has the subjects %s, but --prefix and --subjects ask for %s; "+
			`change the flags, or the stream with "nats stream edit %[1]s"`, got.Name, gotSubjects, wantSubjects)
	}

	var findings provision.Findings
	requireSafeStorage(&findings, got)

	var gotTransform natsjs.SubjectTransformConfig
	if got.SubjectTransform != nil {
		gotTransform = *got.SubjectTransform
	}
	wantTransform := *want.SubjectTransform
	provision.Require(&findings, "subject_transform", gotTransform, wantTransform,
		"--transform-source="+wantTransform.Source, "--transform-destination="+wantTransform.Destination)

	if got.MaxMsgSize <= 0 || got.MaxMsgSize > want.MaxMsgSize {
		findings = append(findings, provision.Finding{
			Text: fmt.Sprintf("max_msg_size is %d and must be at most %d, to leave room under the server's max_payload",
				got.MaxMsgSize, want.MaxMsgSize),
			Edit: []string{fmt.Sprint("--max-msg-size=", want.MaxMsgSize)},
		})
	}
	return findings.Err(got.Name)
}

// bodyStreamSpec describes the stream that stores the pages of message bodies.
//
// Bodies have a stream of their own because the server reads its files in storage blocks of 8 MB.
// If the bodies lay between the index pages, every start of a sidecar would make the server read
// them all.
func bodyStreamSpec(layout streams.Layout) provision.Spec {
	d := layout.Names
	subjects := []string{d.Inner("*", bodyToken, ">")}
	return pageStreamSpec(d.PagesStream(), "delayer's pending messages", subjects, layout.Replicas,
		layout.Budget.Of(budget.Pages))
}

// indexStreamSpec describes the stream that stores the manifests, and every page that is not a page
// of bodies.
func indexStreamSpec(layout streams.Layout) provision.Spec {
	d := layout.Names
	subjects := []string{d.Inner("*", indexToken, ">"), d.Inner("*", manifestToken)}
	return pageStreamSpec(d.IndexStream(), "delayer's checkpoints", subjects, layout.Replicas,
		layout.Budget.Of(budget.Index))
}

func pageStreamSpec(name, description string, subjects []string, replicas int, maxBytes int64) provision.Spec {
	return provision.Spec{
		Config: natsjs.StreamConfig{
			Name:        name,
			Description: description,
			Subjects:    subjects,
			Discard:     natsjs.DiscardNew,
			MaxBytes:    maxBytes,
			AllowDirect: true,
			Replicas:    replicas,
			Metadata:    provision.FormatMetadata(),
		},
		Check: func(got *natsjs.StreamConfig) error { return checkPageStream(got, name, subjects) },
	}
}

func checkPageStream(got *natsjs.StreamConfig, name string, subjects []string) error {
	if err := provision.CheckFormat(got); err != nil {
		return err
	}
	var findings provision.Findings
	requireSafeStorage(&findings, got)
	wantSubjects := sortedList(subjects)
	provision.Require(&findings, "subjects", sortedList(got.Subjects), wantSubjects, "--subjects="+wantSubjects)
	provision.Require(&findings, "storage", got.Storage, natsjs.FileStorage)
	requireNoSizeLimit(&findings, got)
	return findings.Err(name)
}

// CheckReplicas returns a *provision.UnsafeError if got is one of the page store's two streams and
// has fewer replicas than the log. Truncating the log would then leave the pending messages less
// safe than they were. Any other stream passes.
//
// It is for the sidecar, and is not part of the public API.
func CheckReplicas(d names.Deployment, got *natsjs.StreamConfig, logReplicas int) error {
	isPageStream := got.Name == d.PagesStream() || got.Name == d.IndexStream()
	if !isPageStream || got.Replicas >= logReplicas {
		return nil
	}
	finding := provision.Finding{
		Text: fmt.Sprintf("it has %d replicas, and the log %d", got.Replicas, logReplicas),
		Edit: []string{fmt.Sprint("--replicas=", logReplicas)},
	}
	return &provision.UnsafeError{Stream: got.Name, Findings: provision.Findings{finding}}
}

// deadLetterSpec describes the dead-letter stream. Its check leaves the limits on age and total size
// to the operator, who may want old dead letters to be dropped.
func deadLetterSpec(layout streams.Layout) provision.Spec {
	d := layout.Names
	subject := d.Dead(">")
	discard := natsjs.DiscardNew
	if layout.Budget > 0 {
		// A flood of dead letters must not hold up the messages behind it.
		discard = natsjs.DiscardOld
	}
	return provision.Spec{
		Config: natsjs.StreamConfig{
			Name:        d.DeadStream(),
			Description: "messages that delayer refused or could not deliver",
			Subjects:    []string{subject},
			Discard:     discard,
			MaxBytes:    layout.Budget.Of(budget.Dead),
			Replicas:    layout.Replicas,
			Metadata:    provision.FormatMetadata(),
		},
		Check: func(got *natsjs.StreamConfig) error { return checkDeadLetterStream(got, subject) },
	}
}

func checkDeadLetterStream(got *natsjs.StreamConfig, subject string) error {
	if err := provision.CheckFormat(got); err != nil {
		return err
	}
	var findings provision.Findings
	provision.Require(&findings, "subjects", sortedList(got.Subjects), subject, "--subjects="+subject)
	provision.Require(&findings, "no_ack", got.NoAck, false, "--ack")
	provision.Require(&findings, "sealed", got.Sealed, false)
	// A dead letter that is too large ever to be stored would hold up the dead letters behind it.
	requireNoSizeLimit(&findings, got)
	if got.Retention == natsjs.InterestPolicy {
		findings = append(findings, provision.Finding{
			Text: "retention is Interest and must be Limits or WorkQueue",
			Edit: []string{"--retention=limits"},
		})
	}
	return findings.Err(got.Name)
}

// requireSafeStorage requires that nothing but the sidecar removes messages from a stream, and that
// the sidecar is able to.
func requireSafeStorage(findings *provision.Findings, got *natsjs.StreamConfig) {
	findings.RequireNoLoss(got)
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

// requireNoSizeLimit requires that a stream has no limit on the size of a message.
func requireNoSizeLimit(findings *provision.Findings, got *natsjs.StreamConfig) {
	provision.Require(findings, "max_msg_size", max(got.MaxMsgSize, -1), -1, "--max-msg-size=-1")
}

// sortedList sorts values and joins them with commas, so that two lists can be compared and shown.
func sortedList(values []string) string {
	return strings.Join(slices.Sorted(slices.Values(values)), ",")
}
