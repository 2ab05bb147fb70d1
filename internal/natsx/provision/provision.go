// Package provision creates a stream or a KV bucket if it is missing, and checks the settings of one
// that exists. It touches only the streams that it is given.
//
// A [Spec] describes a stream. Its check collects [Findings], which become an [UnsafeError] that
// gives the command to fix them. Every error that a retry cannot fix matches [ErrUnusable].
package provision

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/denial"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// Spec describes a stream: how the sidecar creates it, and which settings it must have if it exists.
type Spec struct {
	Config natsjs.StreamConfig
	// Check examines the config of a stream that exists. Its error matches ErrUnusable. If the only
	// fault is in the stream's settings, the error also wraps an *UnsafeError.
	Check func(got *natsjs.StreamConfig) error
	// Consumers is the highest number of consumers that one instance has on the stream at a time.
	// An instance reaches it while partitions move.
	Consumers int
}

// Open opens the stream, creating it if it is missing, and checks its settings.
func (s Spec) Open(ctx context.Context, js natsjs.JetStream) (natsjs.Stream, error) {
	stream, err := OpenStream(ctx, js, s.Config)
	if err != nil {
		return nil, err
	}
	return stream, s.Check(&stream.CachedInfo().Config)
}

// OpenStream opens a stream, creating it if it is missing. It does not check an existing stream.
func OpenStream(ctx context.Context, js natsjs.JetStream, config natsjs.StreamConfig) (natsjs.Stream, error) {
	stream, err := js.Stream(ctx, config.Name)
	if errors.Is(err, natsjs.ErrStreamNotFound) {
		stream, err = createStream(ctx, js, config)
	}
	if err != nil {
		return nil, explainOpenError(err, &config)
	}
	return stream, nil
}

// createStream creates a stream. If the login may not, it says so without waiting for a timeout.
func createStream(ctx context.Context, js natsjs.JetStream, config natsjs.StreamConfig) (natsjs.Stream, error) {
	// Several streams may be created at once, and the connection shows only the last of their denials.
	var stream natsjs.Stream
	err := denial.Unless(ctx, js.Conn(), denial.OfPublish(".STREAM.CREATE."), func(ctx context.Context) (err error) {
		stream, err = js.CreateStream(ctx, config)
		return err
	})
	if errors.Is(err, nats.ErrPermissionViolation) {
		return nil, fmt.Errorf("it is missing, and this login may not create it (%w); have an administrator run "+
			`"delayer provision --apply" with the flags of "serve", and with --groups for consumer groups, `+
			"or allow this login %sSTREAM.CREATE.%s", nats.ErrPermissionViolation, APIPrefix(js), config.Name)
	}
	return stream, err
}

// explainOpenError adds the stream's name to an error. If a retry cannot help, it returns an
// ErrUnusable that gives the fix.
func explainOpenError(err error, config *natsjs.StreamConfig) error {
	retryable := fmt.Errorf("stream %s: %w", config.Name, err)
	var refusal *natsjs.APIError
	if !errors.As(err, &refusal) {
		return retryable
	}

	code := refusal.ErrorCode
	overLimit := Unusable("stream %s: %s; change the account's limits, or create the stream yourself",
		config.Name, refusal.Description)
	switch {
	case code == natsjs.JSErrCodeStreamNameInUse:
		// Another instance is creating the stream at this moment.
		return retryable
	case code == errCodeNoPeers:
		// The cluster may still be forming.
		return replicaRefusalError{code: code, error: fmt.Errorf(
			"%w; it needs %d servers, so start more, or give a lower --replicas", retryable, config.Replicas)}
	case code == errCodeNotClustered:
		return replicaRefusalError{code: code, error: Unusable(
			"stream %s: %d replicas need a cluster; use --replicas 1", config.Name, config.Replicas)}
	case code == errCodeMaxBytesRequired:
		return maxBytesRequiredError{Unusable("stream %s: the account requires max_bytes; "+
			"give --max-bytes, such as --max-bytes 256MiB, which the deployment's streams then share", config.Name)}
	case code == errCodeStreamTooLarge:
		return Unusable("stream %s: its max_bytes of %s is more than the account allows one stream; "+
			"lower --max-bytes, or raise the account's disk_max_stream_bytes", config.Name, size(config.MaxBytes))
	case code == errCodeStorageExceeded && config.MaxBytes > 0:
		// Fewer replicas might make this stream fit, and would then stay although the others do not fit.
		// The text gives no number of replicas: a single server refuses for this before it says that it is no cluster.
		return Unusable("stream %s: the account or the server has no room left for its max_bytes of %s, "+
			"which in a cluster an account without tiers counts once for each replica; "+
			"lower --max-bytes, or raise the account's max_file or the server's max_file_store",
			config.Name, size(config.MaxBytes))
	case code == ErrCodeNoTier:
		return replicaRefusalError{code: code, error: Unusable("stream %s: %s; "+
			"give the --replicas that the account has a tier for, or give the account's JWT limits for the tier R%d",
			config.Name, refusal.Description, config.Replicas)}
	case code == errCodeStorageExceeded, code == errCodeTooManyStreams:
		// An account can have separate limits for each number of replicas.
		return replicaRefusalError{code: code, error: overLimit}
	case code == errCodeSubjectOverlap:
		return Unusable("stream %s: another stream already captures some of %s; "+
			"narrow that stream's subjects, or change --prefix, --subjects or --name",
			config.Name, strings.Join(config.Subjects, ", "))
	case code == errCodeInvalidConfig:
		return Unusable("stream %s: nats-server refuses its settings: %s; check --name, --prefix and --subjects",
			config.Name, refusal.Description)
	case refusal.Code == http.StatusBadRequest:
		return overLimit
	}
	return retryable
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// CanHold reports whether a user's stream may hold a message whose subject matches pattern. A stream
// that transforms, mirrors or sources messages may hold any subject.
func CanHold(stream *natsjs.StreamConfig, pattern string) bool {
	if stream.SubjectTransform != nil || stream.Mirror != nil || len(stream.Sources) > 0 {
		return true
	}
	return slices.ContainsFunc(stream.Subjects, func(captured string) bool {
		return names.Overlap(captured, pattern)
	})
}

// IsNearLimit reports whether at least four fifths of a limit are used. A limit of zero or less
// means that there is no limit.
func IsNearLimit(used uint64, limit int64) bool {
	return limit > 0 && int64(used) >= limit-limit/5
}
