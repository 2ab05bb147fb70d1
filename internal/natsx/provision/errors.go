package provision

import (
	"errors"
	"fmt"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// ErrUnusable marks an error that a retry cannot fix. Somebody has to change something first.
var ErrUnusable = errors.New("cannot run")

// Unusable formats an error that matches ErrUnusable.
func Unusable(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrUnusable, fmt.Errorf(format, args...))
}

// Reason returns an error's text without the "cannot run: " that Unusable puts in front of it.
func Reason(err error) string {
	return strings.TrimPrefix(err.Error(), ErrUnusable.Error()+": ")
}

// These are error codes of JetStream's API.
const (
	errCodeNoPeers          natsjs.ErrorCode = 10005
	errCodeTooManyStreams   natsjs.ErrorCode = 10027
	errCodeStorageExceeded  natsjs.ErrorCode = 10047
	errCodeInvalidConfig    natsjs.ErrorCode = 10052
	errCodeSubjectOverlap   natsjs.ErrorCode = 10065
	errCodeNotClustered     natsjs.ErrorCode = 10074
	errCodeMaxBytesRequired natsjs.ErrorCode = 10113
	errCodeStreamTooLarge   natsjs.ErrorCode = 10122

	// ErrCodeNoTier means that the account has no limits for the number of replicas of a stream or a consumer.
	ErrCodeNoTier natsjs.ErrorCode = 10120

	// ErrCodeInFlight is how a cluster refuses a publish with an expected last subject sequence,
	// while it has not yet decided on another such publish to the same subject.
	ErrCodeInFlight natsjs.ErrorCode = 10164
)

// maxBytesRequiredError is the refusal of a stream that has no max_bytes.
type maxBytesRequiredError struct{ error }

func (e maxBytesRequiredError) Unwrap() error { return e.error }

// NeedsMaxBytes reports whether a stream was not created because the account requires a max_bytes.
func NeedsMaxBytes(err error) bool {
	return errors.As(err, &maxBytesRequiredError{})
}

// IsWriteConflict reports whether a publish with an expected last subject sequence was refused
// because another publish to the subject came first.
func IsWriteConflict(err error) bool {
	var refusal *natsjs.APIError
	if !errors.As(err, &refusal) {
		return false
	}
	return refusal.ErrorCode == natsjs.JSErrCodeStreamWrongLastSequence || refusal.ErrorCode == ErrCodeInFlight
}
