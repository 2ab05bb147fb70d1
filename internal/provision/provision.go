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

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/names"
)

// ErrUnusable marks an error that waiting will not cure.
var ErrUnusable = errors.New("cannot run")

// Unusable formats an error that matches ErrUnusable.
func Unusable(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrUnusable, fmt.Errorf(format, args...))
}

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

// CanHold reports false if a user's stream certainly has no message that a pattern covers.
func CanHold(stream *natsjs.StreamConfig, pattern string) bool {
	return stream.SubjectTransform != nil || stream.Mirror != nil || len(stream.Sources) > 0 ||
		slices.ContainsFunc(stream.Subjects, func(captured string) bool { return names.Overlap(captured, pattern) })
}

// Findings collects the unsafe settings of one stream.
type Findings []string

// Require notes a setting unless it is as it must be.
func Require[T comparable](f *Findings, setting string, got, want T) {
	if got != want {
		*f = append(*f, fmt.Sprintf("%s is %v and must be %v", setting, got, want))
	}
}

// Keeps requires that a stream acknowledges what it stores, and never drops it of its own accord.
func (f *Findings) Keeps(c *natsjs.StreamConfig) {
	Require(f, "retention", c.Retention, natsjs.LimitsPolicy)
	Require(f, "discard", c.Discard, natsjs.DiscardNew)
	Require(f, "max_age", c.MaxAge, 0)
	Require(f, "no_ack", c.NoAck, false)
	Require(f, "sealed", c.Sealed, false)
}

// Err is nil if nothing was found.
func (f Findings) Err(stream string) error {
	if len(f) == 0 {
		return nil
	}
	return Unusable("stream %s is unsafe: %s; put it right with \"nats stream edit %[1]s\"", stream, f)
}

func (f Findings) String() string { return strings.Join(f, "; ") }

// JetStream reaches the JetStream of a domain, or behind an API prefix, or else the connection's own.
func JetStream(conn *nats.Conn, domain, apiPrefix string) (natsjs.JetStream, error) {
	switch {
	case domain != "":
		return natsjs.NewWithDomain(conn, domain)
	case apiPrefix != "":
		return natsjs.NewWithAPIPrefix(conn, apiPrefix)
	}
	return natsjs.New(conn)
}

// APIPrefix is what the subjects of a JetStream's API begin with, up to and including the dot.
func APIPrefix(js natsjs.JetStream) string {
	switch options := js.Options(); {
	case options.Domain != "":
		return "$JS." + options.Domain + ".API."
	case options.APIPrefix != "":
		return strings.TrimSuffix(options.APIPrefix, ".") + "."
	}
	return natsjs.DefaultAPIPrefix
}
