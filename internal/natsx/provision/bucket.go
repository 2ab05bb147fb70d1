package provision

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// operationHeader marks a stored message as the deletion or the purge of a key.
const operationHeader = "KV-Operation"

// Bucket has the names that are needed to use a KV bucket as a plain stream. delayer does not use
// nats.go's KeyValue, which can neither put a key with a TTL nor put a key asynchronously.
type Bucket struct {
	Name string
	// Stream is the name of the stream that stores the bucket.
	Stream string
	// Root followed by a key is the subject of that key in the stream.
	Root string
	// Replicas is the stream's number of replicas. Only OpenBucket sets it.
	Replicas int

	// putRoot followed by a key is the subject to publish to. It differs from Root if JetStream is
	// reached through a domain or an API prefix.
	putRoot string
}

// BucketNamed returns the names of a bucket. It does not ask the server whether the bucket exists.
func BucketNamed(js natsjs.JetStream, name string) Bucket {
	root := "$KV." + name + "."
	bucket := Bucket{Name: name, Stream: "KV_" + name, Root: root, putRoot: root}
	if prefix := APIPrefix(js); prefix != natsjs.DefaultAPIPrefix {
		bucket.putRoot = prefix + root
	}
	return bucket
}

// BucketSpec describes the stream of a bucket in which each key can have its own TTL.
func BucketSpec(config natsjs.KeyValueConfig) Spec {
	want := natsjs.StreamConfig{
		Name:              "KV_" + config.Bucket,
		Description:       config.Description,
		Subjects:          []string{"$KV." + config.Bucket + ".>"},
		Replicas:          config.Replicas,
		MaxBytes:          config.MaxBytes,
		MaxMsgsPerSubject: int64(config.History),
		Discard:           natsjs.DiscardNew,
		AllowRollup:       true,
		DenyDelete:        true,
		AllowDirect:       true,
		AllowMsgTTL:       true,
		Metadata:          FormatMetadata(),
	}
	// A bucket has the format of the sidecar's streams, unless its config names one.
	maps.Copy(want.Metadata, config.Metadata)
	check := func(got *natsjs.StreamConfig) error {
		if err := checkFormat(got, formatOf(&want)); err != nil {
			return err
		}
		return checkBucket(got, want.Subjects[0], want.MaxMsgsPerSubject)
	}
	return Spec{Config: want, Check: check}
}

// checkBucket checks that a bucket's stream captures subject, and keeps at least minHistory
// revisions of each key.
func checkBucket(got *natsjs.StreamConfig, subject string, minHistory int64) error {
	var findings Findings
	findings.RequireNoLoss(got)
	Require(&findings, "subjects", strings.Join(got.Subjects, ","), subject, "--subjects="+subject)

	// A short history is not a fault in a bucket that was created by hand, because OpenBucket
	// raises it.
	history := got.MaxMsgsPerSubject
	historyTooShort := history > 0 && history < minHistory
	if historyTooShort && !IsHandMadeBucket(got) {
		Require(&findings, "max_msgs_per_subject", history, minHistory, fmt.Sprint("--max-msgs-per-subject=", minHistory))
	}
	return findings.Err(got.Name)
}

// IsHandMadeBucket reports whether a stream is a bucket that a user created, and that no sidecar has
// opened yet. Users do that to put a block before the first start.
func IsHandMadeBucket(stream *natsjs.StreamConfig) bool {
	return strings.HasPrefix(stream.Name, "KV_") && !stream.AllowMsgTTL
}

// OpenBucket opens a bucket, creating it if it is missing, and checks its settings. If a user
// created the bucket by hand, OpenBucket allows TTLs in it and raises its history to the config's.
func OpenBucket(ctx context.Context, js natsjs.JetStream, config natsjs.KeyValueConfig) (Bucket, error) {
	bucket := BucketNamed(js, config.Bucket)
	stream, err := BucketSpec(config).Open(ctx, js)
	if err != nil {
		return bucket, err
	}
	existing := stream.CachedInfo().Config
	bucket.Replicas = existing.Replicas
	if !IsHandMadeBucket(&existing) {
		return bucket, nil
	}

	existing.AllowMsgTTL = true
	if existing.MaxMsgsPerSubject > 0 {
		existing.MaxMsgsPerSubject = max(existing.MaxMsgsPerSubject, int64(config.History))
	}
	if _, err := js.UpdateStream(ctx, existing); err != nil {
		return bucket, fmt.Errorf("allowing keys with a TTL in %s: %w", bucket.Stream, err)
	}
	return bucket, nil
}

// PutMsg returns the message to publish in order to write a key. With a ttl of zero, the key never
// expires.
func (b Bucket) PutMsg(key string, value []byte, ttl time.Duration) *nats.Msg {
	msg := &nats.Msg{Subject: b.putRoot + key, Data: value}
	if ttl > 0 {
		// The server counts whole seconds and refuses a TTL below one second, so round up.
		rounded := (ttl + time.Second - 1).Truncate(time.Second)
		msg.Header = nats.Header{natsjs.MsgTTLHeader: {rounded.String()}}
	}
	return msg
}

// DeleteMsg returns the message to publish in order to delete a key. The message itself stays in the
// stream for ttl, which must be positive.
func (b Bucket) DeleteMsg(key string, ttl time.Duration) *nats.Msg {
	msg := b.PutMsg(key, nil, ttl)
	msg.Header.Set(operationHeader, "DEL")
	return msg
}

// IsRemoval reports whether the headers of a stored message mark its key as deleted, purged or
// expired.
func IsRemoval(h nats.Header) bool {
	operation := h.Get(operationHeader)
	return operation == "DEL" || operation == "PURGE" || h.Get(natsjs.MarkerReasonHeader) != ""
}
