package provision

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// Bucket is a KV bucket seen as the stream that it is. nats.go's KeyValue cannot put a key with a
// TTL, nor put asynchronously.
type Bucket struct {
	Stream string
	// Root goes before a key to make its subject in the stream.
	Root    string
	putRoot string
	// Replicas is known once it is opened.
	Replicas int
}

// BucketNamed is a bucket that may not exist.
func BucketNamed(js natsjs.JetStream, name string) Bucket {
	b := Bucket{Stream: "KV_" + name, Root: "$KV." + name + "."}
	b.putRoot = b.Root
	if prefix := APIPrefix(js); prefix != natsjs.DefaultAPIPrefix {
		b.putRoot = prefix + b.Root
	}
	return b
}

// BucketSpec describes a bucket whose keys may each have a TTL.
func BucketSpec(config natsjs.KeyValueConfig) Spec {
	subject := "$KV." + config.Bucket + ".>"
	return Spec{
		Config: natsjs.StreamConfig{
			Name:              "KV_" + config.Bucket,
			Description:       config.Description,
			Subjects:          []string{subject},
			Replicas:          config.Replicas,
			MaxMsgsPerSubject: int64(config.History),
			Discard:           natsjs.DiscardNew,
			AllowRollup:       true,
			DenyDelete:        true,
			AllowDirect:       true,
			AllowMsgTTL:       true,
			Metadata:          FormatMetadata(),
		},
		Check: func(got *natsjs.StreamConfig) error {
			if err := CheckFormat(got); err != nil {
				return err
			}
			var findings Findings
			findings.Keeps(got)
			Require(&findings, "subjects", strings.Join(got.Subjects, ","), subject, "--subjects="+subject)
			// OpenBucket raises the history of one that was made by hand.
			if history := got.MaxMsgsPerSubject; got.AllowMsgTTL && history > 0 && history < int64(config.History) {
				Require(&findings, "max_msgs_per_subject", history, int64(config.History), fmt.Sprint("--max-msgs-per-subject=", config.History))
			}
			return findings.Err(got.Name)
		},
	}
}

// OpenBucket opens such a bucket, creating it first if need be.
func OpenBucket(ctx context.Context, js natsjs.JetStream, config natsjs.KeyValueConfig) (Bucket, error) {
	b := BucketNamed(js, config.Bucket)
	stream, err := BucketSpec(config).Open(ctx, js)
	if err != nil {
		return b, err
	}
	existing := stream.CachedInfo().Config
	b.Replicas = existing.Replicas
	// Someone made the bucket by hand, to put a block before the first start.
	if !existing.AllowMsgTTL {
		if existing.AllowMsgTTL = true; existing.MaxMsgsPerSubject > 0 {
			existing.MaxMsgsPerSubject = max(existing.MaxMsgsPerSubject, int64(config.History))
		}
		if _, err := js.UpdateStream(ctx, existing); err != nil {
			return b, fmt.Errorf("allowing keys with a TTL in %s: %w", b.Stream, err)
		}
	}
	return b, nil
}

// Put is the message that writes a key. A ttl of zero keeps it for ever.
func (b Bucket) Put(key string, value []byte, ttl time.Duration) *nats.Msg {
	msg := &nats.Msg{Subject: b.putRoot + key, Data: value}
	if ttl > 0 {
		// The server counts in whole seconds, and refuses less than one.
		msg.Header = nats.Header{natsjs.MsgTTLHeader: {(ttl + time.Second - 1).Truncate(time.Second).String()}}
	}
	return msg
}

const operationHeader = "KV-Operation"

// Delete is the message that deletes a key. Its marker goes after ttl.
func (b Bucket) Delete(key string, ttl time.Duration) *nats.Msg {
	msg := b.Put(key, nil, ttl)
	msg.Header.Set(operationHeader, "DEL")
	return msg
}

// IsRemoval reports whether a stored message marks its key as deleted, purged or expired.
func IsRemoval(h nats.Header) bool {
	operation := h.Get(operationHeader)
	return operation == "DEL" || operation == "PURGE" || h.Get(natsjs.MarkerReasonHeader) != ""
}
