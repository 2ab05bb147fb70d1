// Package provision creates a stream if it is missing, and names what is unsafe about one that
// exists. It touches only the streams that it is given.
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

// MaxReplicas is JetStream's limit.
const MaxReplicas = 5

// ErrUnusable marks an error that waiting will not cure.
var ErrUnusable = errors.New("cannot run")

// Unusable formats an error that matches ErrUnusable.
func Unusable(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrUnusable, fmt.Errorf(format, args...))
}

// Reason is an error's text without the words of ErrUnusable.
func Reason(err error) string { return strings.TrimPrefix(err.Error(), ErrUnusable.Error()+": ") }

const (
	errCodeNoPeers         natsjs.ErrorCode = 10005
	errCodeStorageExceeded natsjs.ErrorCode = 10047
	errCodeSubjectOverlap  natsjs.ErrorCode = 10065
	errCodeNotClustered    natsjs.ErrorCode = 10074

	// ErrCodeInFlight is a cluster's answer while another fenced write to the subject is undecided.
	ErrCodeInFlight natsjs.ErrorCode = 10164
)

// IsOvertaken reports whether a write that expected a subject's last sequence met another.
func IsOvertaken(err error) bool {
	var refusal *natsjs.APIError
	return errors.As(err, &refusal) && (refusal.ErrorCode == natsjs.JSErrCodeStreamWrongLastSequence || refusal.ErrorCode == ErrCodeInFlight)
}

// Stream opens a stream, creating it first if need be.
func Stream(ctx context.Context, js natsjs.JetStream, config natsjs.StreamConfig) (natsjs.Stream, error) {
	stream, err := js.Stream(ctx, config.Name)
	if errors.Is(err, natsjs.ErrStreamNotFound) {
		stream, err = js.CreateStream(ctx, config)
	}
	if err == nil {
		return stream, nil
	}
	// In two cases another instance is creating it, or the cluster is still forming.
	var refusal *natsjs.APIError
	switch {
	case !errors.As(err, &refusal), refusal.ErrorCode == natsjs.JSErrCodeStreamNameInUse, refusal.ErrorCode == errCodeNoPeers:
	case refusal.ErrorCode == errCodeSubjectOverlap:
		return nil, Unusable("stream %s: another stream already captures some of %s; narrow that stream's subjects, or change --prefix, --subjects or --name",
			config.Name, strings.Join(config.Subjects, ", "))
	case refusal.ErrorCode == errCodeNotClustered:
		return nil, Unusable("stream %s: %d replicas need a cluster; use --replicas 1", config.Name, config.Replicas)
	case refusal.Code == http.StatusBadRequest, refusal.ErrorCode == errCodeStorageExceeded:
		return nil, Unusable("stream %s: %s; change the account's limits, or create the stream yourself", config.Name, refusal.Description)
	}
	return nil, fmt.Errorf("stream %s: %w", config.Name, err)
}

// Open is Stream, and then the spec's check.
func (s Spec) Open(ctx context.Context, js natsjs.JetStream) (natsjs.Stream, error) {
	stream, err := Stream(ctx, js, s.Config)
	if err != nil {
		return nil, err
	}
	return stream, s.Check(&stream.CachedInfo().Config)
}

// CanHold reports false if a user's stream certainly has no message that a pattern covers.
func CanHold(stream *natsjs.StreamConfig, pattern string) bool {
	return stream.SubjectTransform != nil || stream.Mirror != nil || len(stream.Sources) > 0 ||
		slices.ContainsFunc(stream.Subjects, func(captured string) bool { return names.Overlap(captured, pattern) })
}
