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
	"github.com/nats-delayer/delayer/internal/expression"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/swap"
)

const (
	maxRateKeys = 1 << 20
	// A key with a backlog may make up for this much lateness, or for half an interval if that is more.
	catchUp = 100 * time.Millisecond
)

// rateLimit keeps a time for each key, not tokens. x/time/rate has no way to make up for a late
// round, which at a thousand a second would cost most of the rate.
type rateLimit struct {
	interval, burst int64
	key             *expression.Program
	seed            maphash.Seed

	mu      sync.Mutex
	keys    map[uint64]pace
	sweepAt int
	swept   int64
}

type pace struct {
	// next is when a message could go if there were no burst. booked is the last time given to one that was put off.
	next, booked int64
}

var rateText = regexp.MustCompile(`^(\d[\d_]*(?:\.\d+)?) *(?:/|per\b) *(.+)$`)

func newRateLimit(v conf.Value) (swap.Processor, error) {
	fields, err := v.Fields("rate", "burst", "key")
	if err != nil {
		return nil, err
	}
	interval := intervalOf(strings.ToLower(header.Trim(fields["rate"].String())))
	if interval < time.Microsecond || interval > 24*time.Hour {
		return nil, fields["rate"].Errorf("write a count and a time, such as 100/s or 5/10m, from 1/day to 1000000/s")
	}
	burst, err := fields["burst"].Int(1, 1, int(min(1_000_000, 365*24*time.Hour/interval)))
	if err != nil {
		return nil, err
	}
	l := &rateLimit{interval: int64(interval), burst: int64(burst), seed: maphash.MakeSeed(), keys: map[uint64]pace{}}
	l.key, err = compileGiven(fields["key"], expression.Text)
	return l, err
}

func intervalOf(rate string) time.Duration {
	parts := rateText.FindStringSubmatch(rate)
	if parts == nil {
		return 0
	}
	count, _ := strconv.ParseFloat(strings.ReplaceAll(parts[1], "_", ""), 64)
	per, err := header.ParseDuration(parts[2])
	if err != nil {
		per, err = header.ParseDuration("1" + parts[2])
	}
	if err != nil || float64(per) > count*float64(48*time.Hour) {
		return 0
	}
	return time.Duration(float64(per) / count)
}

func (l *rateLimit) Process(_ context.Context, msg *swap.Message) (_ bool, err error) {
	// Not the subject that it is routed to: the line that it waits in is this one's.
	key := cmp.Or(msg.ScheduledFor, msg.Subject)
	if l.key != nil {
		if key, err = l.key.Text(msg); err != nil {
			return false, err
		}
	}
	hash, now := maphash.String(l.seed, key), msg.Now.UnixNano()
	l.mu.Lock()
	defer l.mu.Unlock()
	p, known := l.keys[hash]
	if !known && !l.hasRoom(now) {
		return false, fmt.Errorf("over %d keys are being limited at once", maxRateKeys)
	}
	allowance, free := max(int64(catchUp), l.interval/2), p.next-(l.burst-1)*l.interval
	// A turn has gone unused, so those that were booked have been cancelled or moved.
	if free < now-l.interval-allowance {
		p.booked = 0
	}
	switch overtakes := l.key != nil && !msg.Deferred && p.booked > now; {
	case free <= now && !overtakes:
		if p.booked < now-allowance {
			allowance = 0
		}
		p.next = max(p.next, now-allowance) + l.interval
	case l.key == nil:
		p.booked, err = free, swap.Wait(time.Unix(0, free))
	default:
		p.booked = max(free, p.booked+l.interval, now)
		err = swap.Defer(time.Unix(0, p.booked))
	}
	l.keys[hash] = p
	return true, err
}

// hasRoom forgets the keys that are as good as new, each time their number has doubled.
func (l *rateLimit) hasRoom(now int64) bool {
	if count := len(l.keys); count >= l.sweepAt && (count < maxRateKeys || now-l.swept > int64(time.Second)) {
		maps.DeleteFunc(l.keys, func(_ uint64, p pace) bool { return max(p.next, p.booked) < now })
		l.sweepAt, l.swept = min(2*len(l.keys)+1024, maxRateKeys), now
	}
	return len(l.keys) < maxRateKeys
}
