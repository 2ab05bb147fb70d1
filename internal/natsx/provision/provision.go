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

	natsjs "github.com/nats-io/nats.go/jetstream"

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
		stream, err = js.CreateStream(ctx, config)
	}
	if err != nil {
		return nil, explainOpenError(err, &config)
	}
	return stream, nil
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
	case code == errCodeNoTier, code == errCodeStorageExceeded, code == errCodeTooManyStreams:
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
