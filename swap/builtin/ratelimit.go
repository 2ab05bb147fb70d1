package builtin

import (
	"cmp"
	"context"
	"hash/maphash"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/swap/internal/expression"
)

const (
	maxBurst = 1_000_000
	// maxBurstSpan limits the burst times the interval.
	maxBurstSpan = 365 * 24 * time.Hour
)

// rateLimitProcessor is the rule of a rate limit. The sidecar keeps its turns, and asks it only for Rate and Key.
//
// Process is for a dry run and for shadow mode, where no message really waits. It says when a message would have its
// turn, if every message before it had left at its own. It is safe for concurrent use.
type rateLimitProcessor struct {
	rate model.Rate
	// key is nil if the key is the subject.
	key  *expression.Program
	seed maphash.Seed

	// mu guards the fields below, which only Process uses.
	mu sync.Mutex
	// fullAt has the time at which each key would have all of its turns again, by the key's hash.
	fullAt map[uint64]int64
	// nextSweepSize is the number of keys at which the idle keys are next removed.
	nextSweepSize int
	lastSweep     int64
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
		rate:   model.Rate{Interval: int64(interval), Burst: int64(burst)},
		key:    key,
		seed:   maphash.MakeSeed(),
		fullAt: map[uint64]int64{},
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

// Rate returns the interval and the burst.
func (p *rateLimitProcessor) Rate() model.Rate { return p.rate }

// Key returns a message's key. The default is the subject before any routing, since that is the subject
// queue that waits.
func (p *rateLimitProcessor) Key(msg *swap.Message) (key string, isSubjects bool, err error) {
	key, err = textOr(p.key, msg, cmp.Or(msg.ScheduledFor, msg.Subject))
	return key, p.key == nil, err
}

func (p *rateLimitProcessor) Process(_ context.Context, msg *swap.Message) (bool, error) {
	key, _, err := p.Key(msg)
	if err != nil {
		return false, err
	}
	hash := maphash.String(p.seed, key)
	now := msg.Now.UnixNano()

	p.mu.Lock()
	defer p.mu.Unlock()
	fullAt, known := p.fullAt[hash]
	if !known {
		p.sweepIfDue(now)
		if len(p.fullAt) >= processing.MaxRateKeys {
			return false, processing.ErrTooManyKeys
		}
	}
	// The bound keeps an endless backlog from overflowing.
	fullAt = min(max(fullAt, now), now+10*int64(maxBurstSpan))
	p.fullAt[hash] = fullAt + p.rate.Interval
	if turnAt := fullAt - (p.rate.Burst-1)*p.rate.Interval; turnAt > now {
		return false, swap.Defer(time.Unix(0, turnAt))
	}
	return true, nil
}

// sweepIfDue removes the idle keys, each time the number of keys has about doubled. While the table
// is full, it does so at most once a second. The caller must hold mu.
func (p *rateLimitProcessor) sweepIfDue(now int64) {
	if len(p.fullAt) < p.nextSweepSize {
		return
	}
	if len(p.fullAt) >= processing.MaxRateKeys && now-p.lastSweep <= int64(time.Second) {
		return
	}
	maps.DeleteFunc(p.fullAt, func(_ uint64, fullAt int64) bool { return fullAt < now })
	p.nextSweepSize = min(2*len(p.fullAt)+1024, processing.MaxRateKeys)
	p.lastSweep = now
}
