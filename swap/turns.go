package swap

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// rateLimiter is a built-in processor whose turns the sidecar keeps, so that they outlive the processor and the
// process. Its Process method only estimates, for a dry run or shadow mode.
type rateLimiter interface {
	// Rate returns the rule, without its Limit.
	Rate() model.Rate
	// Key returns the key whose turn a message needs. If it is the subject's, the whole subject waits for that turn.
	Key(msg *Message) (key string, isSubjects bool, err error)
}

// rateLimit is the part of a step that takes turns.
type rateLimit struct {
	rateLimiter
	rate model.Rate
}

// newRateLimit returns nil unless the step is a rate limit. A limit is known by its name, so it keeps what its keys
// have spent when anything else about it changes.
func newRateLimit(spec Step, origin origin) *rateLimit {
	limiter, isLimiter := spec.Processor.(rateLimiter)
	if !isLimiter || origin != localBuiltin {
		return nil
	}
	rate := limiter.Rate()
	rate.Limit = stableHash(spec.Name)
	return &rateLimit{rateLimiter: limiter, rate: rate}
}

// stableHash returns a hash that is stored in the log, and so must never change.
func stableHash(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}

// takeTurn stands in for a call of a rate limit's processor.
func (s *step) takeTurn(ctx context.Context, msg *Message, turns processing.Turns) result {
	take := func(_ context.Context, msg *Message) (bool, error) {
		key, isSubjects, err := s.limit.Key(msg)
		if err != nil {
			return false, err
		}
		hasTurn, err := turns.Take(s.limit.rate, stableHash(key), isSubjects)
		if err == nil && !hasTurn {
			return false, &postponedError{wholeSubject: isSubjects, forTurn: true}
		}
		return hasTurn, err
	}
	return s.callAndRecover(ctx, ProcessorFunc(take), msg)
}

// Rates returns the rules of the rate limits that are not in shadow mode. The caller must not modify the result.
func (c *Chain) Rates() []model.Rate {
	if c == nil {
		return nil
	}
	return c.rates
}

// LimitsApplyTo is like AppliesTo, for the rate limits alone.
func (c *Chain) LimitsApplyTo(_ private.Key, subject string) bool {
	return slices.ContainsFunc(c.live, func(s *step) bool { return s.limit != nil && s.appliesTo(subject) })
}

// Generation returns a number that grows each time a registry's running chain is replaced.
func (c *Chain) Generation() uint64 {
	if c == nil {
		return 0
	}
	return c.generation
}

// Rates returns the Generation and the Rates of the running chain. It is for the sidecar and is not part of the public
// API.
func (r *Registry) Rates(private.Key) (generation uint64, rates []model.Rate) {
	chain := r.chain.Load()
	return chain.Generation(), chain.Rates()
}
