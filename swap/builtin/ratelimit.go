package builtin

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/swap/internal/expression"
)

const (
	// maxRateKeys is how many keys one rate limit can track at once.
	maxRateKeys = 1 << 20
	maxBurst    = 1_000_000
	// maxBurstSpan limits the burst times the interval.
	maxBurstSpan = 365 * 24 * time.Hour
	// minCatchUp is how much lateness a key with a backlog may make up for. It may make up for half
	// an interval instead, if that is longer.
	minCatchUp = 100 * time.Millisecond
)

// rateLimitProcessor spaces out the messages that have the same key. Each key has one slot in every
// interval, and a message that finds no free slot is postponed.
//
// Without a key expression, the key is the subject, and the whole subject waits in order. With a key
// expression, the message is deferred to a slot that is booked for it, so other keys can go ahead.
//
// It stores times for each key, and not tokens. A token bucket such as x/time/rate cannot make up
// for a round that starts late, which at 1,000 messages a second would cost most of the rate.
//
// It is safe for concurrent use. All of its times and durations are in nanoseconds.
type rateLimitProcessor struct {
	interval int64
	burst    int64
	key      *expression.Program
	seed     maphash.Seed

	// mu guards the fields below.
	mu sync.Mutex
	// keys has the state of each key, by the key's hash.
	keys map[uint64]keyState
	// nextSweepSize is the number of keys at which the idle keys are next removed.
	nextSweepSize int
	lastSweep     int64
}

// keyState is what a rate limit remembers of one key. The zero value is an idle key.
type keyState struct {
	// next is when the next message could be delivered if no burst were allowed.
	next int64
	// booked is the last time that a postponed message was given.
	booked int64
}

func newRateLimit(settings conf.Value) (swap.Processor, error) {
	fields, err := settings.Fields("rate", "burst", "key")
	if err != nil {
		return nil, err
	}
	interval, ok := parseRate(fields["rate"].String())
	if !ok {
		return nil, fields["rate"].Errorf("write a count and a time, such as 100/s or 5/10m, from 1/day to 1000000/s")
	}
	burst, err := fields["burst"].Int(1, 1, int(min(maxBurst, maxBurstSpan/interval)))
	if err != nil {
		return nil, err
	}
	key, err := compileOptional(fields["key"], expression.Text)
	if err != nil {
		return nil, err
	}
	return &rateLimitProcessor{
		interval: int64(interval),
		burst:    int64(burst),
		key:      key,
		seed:     maphash.MakeSeed(),
		keys:     map[uint64]keyState{},
	}, nil
}

// ratePattern matches a rate such as "100/s" or "5 per 10m". Its groups are the count and the period.
var ratePattern = regexp.MustCompile(`^(\d[\d_]*(?:\.\d+)?) *(?:/|per\b) *(.+)$`)

// parseRate returns the interval between two messages at a rate. The interval must be from one
// microsecond to one day.
func parseRate(text string) (interval time.Duration, ok bool) {
	match := ratePattern.FindStringSubmatch(strings.ToLower(header.Trim(text)))
	if match == nil {
		return 0, false
	}
	count, _ := strconv.ParseFloat(strings.ReplaceAll(match[1], "_", ""), 64) // The pattern has checked it.
	period, err := header.ParseDuration(match[2])
	if err != nil {
		// The period may be a unit alone, as in 100/s.
		period, err = header.ParseDuration("1" + match[2])
	}
	if err != nil || count == 0 {
		return 0, false
	}
	nanoseconds := float64(period) / count
	if nanoseconds > float64(48*time.Hour) {
		return 0, false // It is far out of range, and might not fit in a Duration.
	}
	interval = time.Duration(nanoseconds)
	return interval, interval >= time.Microsecond && interval <= 24*time.Hour
}

func (p *rateLimitProcessor) Process(_ context.Context, msg *swap.Message) (bool, error) {
	// The default key is the subject before any routing, since that is the subject queue that waits.
	key, err := textOr(p.key, msg, cmp.Or(msg.ScheduledFor, msg.Subject))
	if err != nil {
		return false, err
	}
	hash := maphash.String(p.seed, key)
	now := msg.Now.UnixNano()

	p.mu.Lock()
	defer p.mu.Unlock()
	state, known := p.keys[hash]
	if !known {
		p.sweepIfDue(now)
		if len(p.keys) >= maxRateKeys {
			return false, fmt.Errorf("over %d keys are being limited at once", maxRateKeys)
		}
	}
	state, err = p.takeSlot(state, now, msg.Deferred)
	p.keys[hash] = state
	return true, err
}

// takeSlot gives a message its key's next slot, and returns the key's new state. The error is nil
// if the message may be delivered now. Otherwise it comes from swap.Wait or swap.Defer.
func (p *rateLimitProcessor) takeSlot(state keyState, now int64, wasDeferred bool) (keyState, error) {
	catchUp := max(int64(minCatchUp), p.interval/2)
	firstFree := state.next - (p.burst-1)*p.interval

	// If a whole slot has gone unused, the messages that booked slots were cancelled or moved.
	if firstFree < now-p.interval-catchUp {
		state.booked = 0
	}

	// A new message must not take a slot while earlier messages are deferred to later slots.
	wouldOvertake := p.key != nil && !wasDeferred && state.booked > now
	if firstFree <= now && !wouldOvertake {
		slot := now
		if hasBacklog := state.booked >= now-catchUp; hasBacklog {
			slot = now - catchUp
		}
		state.next = max(state.next, slot) + p.interval
		return state, nil
	}

	if p.key == nil {
		state.booked = firstFree
		return state, swap.Wait(time.Unix(0, state.booked))
	}
	state.booked = max(firstFree, state.booked+p.interval, now)
	return state, swap.Defer(time.Unix(0, state.booked))
}

// sweepIfDue removes the idle keys, each time the number of keys has about doubled. While the table
// is full, it does so at most once a second. The caller must hold mu.
func (p *rateLimitProcessor) sweepIfDue(now int64) {
	if len(p.keys) < p.nextSweepSize {
		return
	}
	if len(p.keys) >= maxRateKeys && now-p.lastSweep <= int64(time.Second) {
		return
	}
	maps.DeleteFunc(p.keys, func(_ uint64, state keyState) bool {
		return max(state.next, state.booked) < now
	})
	p.nextSweepSize = min(2*len(p.keys)+1024, maxRateKeys)
	p.lastSweep = now
}
