package sourcing_test

import (
	"fmt"
	"maps"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// activeWithin is how long a JetStream source that hears nothing still counts as active.
const activeWithin = 1500 * time.Millisecond

// position is how far a JetStream source has read which stream.
type position struct {
	seq      uint64
	identity string
}

// copier is a JetStream source of the log. It follows processInboundSourceMsg and trySetupSourceConsumer in
// nats-server's stream.go.
type copier struct {
	*world
	streams.Copying
	// start is the sequence after which the log's config says to begin.
	start uint64
	position
	// connected is set while the origin has a consumer for the copier.
	connected bool
	// epoch rises when the consumer is given up. The copies that it has delivered may still be stored.
	epoch int

	lag          uint64
	heardAt      time.Duration
	stalledUntil time.Duration
	problem      string
}

// restart gives up the consumer, and goes on from the last copy that the log remembers.
func (c *copier) restart() {
	c.position = c.log.remembered[c.Copying]
	c.lag = 0
	c.reconnect(c.latency())
}

func (c *copier) reconnect(delay time.Duration) {
	c.connected = false
	c.epoch++
	c.stepAfter(delay)
}

func (c *copier) stepAfter(delay time.Duration) {
	epoch := c.epoch
	c.after(delay, func() {
		if epoch == c.epoch {
			c.step()
		}
	})
}

func (c *copier) step() {
	o := c.origin(c.Stream)
	switch {
	case c.now < c.stalledUntil:
		c.stepAfter(c.stalledUntil - c.now)
	case !c.connected && o.identity == "":
		c.problem = "stream not found"
		c.reconnect(c.upTo(2 * time.Second))
	case !c.connected:
		c.connect(o)
	case c.identity != o.identity:
		c.reconnect(c.upTo(10 * time.Second)) // The server waits for several heartbeats.
	default:
		c.heardAt = c.now
		c.copyNext(o)
	}
}

func (c *copier) connect(o *origin) {
	if c.seq == 0 || c.identity != o.identity {
		c.seq = c.start
	}
	c.identity = o.identity
	c.connected = true
	c.problem = ""
	c.note("%+v goes on after %d of %s", c.Copying, c.seq, c.identity)
	c.stepAfter(c.latency())
}

func (c *copier) copyNext(o *origin) {
	var waiting []*message
	for _, m := range o.from(c.seq + 1) {
		if names.Match(c.Filter, m.Subject) {
			waiting = append(waiting, m)
		}
	}
	if len(waiting) == 0 {
		c.stepAfter(c.upTo(100 * time.Millisecond))
		return
	}

	m := waiting[0]
	c.lag = uint64(len(waiting) - 1)
	name := c.Name(c.identity)
	h := maps.Clone(m.Header)
	h.Set(header.StreamSource,
		fmt.Sprintf("%s %d %s %s %s %s", name.Stream, m.Seq, name.Filters, name.Destinations, m.Subject, name.Identity))
	if headerBytes(h)+len(m.Data) > maxMessageBytes {
		c.counts[stuck]++
		c.reconnect(c.upTo(2 * time.Second))
		return
	}

	c.seq = m.Seq
	// In a cluster the copy is only proposed now, and may be stored after the source has been removed. It does
	// not outlast a restore of its origin.
	copied, epoch, delay := c.position, c.epoch, c.latency()
	if c.sometimes(c.conditions.freezeOneIn) {
		delay = c.faultLength()
	}
	c.after(delay, func() {
		isReplaced := o.identity != "" && o.identity != copied.identity
		if !isReplaced && (epoch == c.epoch || c.conditions.server == "") {
			c.log.storeCopy(c.Copying, copied, m, h)
		}
		if epoch == c.epoch {
			c.step()
		}
	})
}

func (c *copier) progress() streams.Progress {
	progress := streams.Progress{Lag: c.lag, Active: c.heardAt > 0 && c.now-c.heardAt < activeWithin, Error: c.problem}
	if stored := c.log.remembered[c.Copying]; stored.identity == c.identity {
		progress.Seq = stored.seq
	}
	return progress
}
