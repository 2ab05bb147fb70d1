package sidecar

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// copier is a JetStream source of the log. It follows processInboundSourceMsg and trySetupSourceConsumer in
// nats-server's stream.go.
type copier struct {
	*world
	config *natsjs.StreamSource
	copyPosition
	stalledUntil time.Duration
	scheduled    bool
	removed      bool
}

// copyPosition is how far a JetStream source has read which stream.
type copyPosition struct {
	seq      uint64
	identity string
}

// sourceNames returns the filters and the destinations by which the server tells its sources apart.
func sourceNames(config *natsjs.StreamSource) string {
	var filters, destinations []string
	for _, transform := range config.SubjectTransforms {
		filters = append(filters, transform.Source)
		destinations = append(destinations, cmp.Or(transform.Destination, ">"))
	}
	return strings.Join(filters, "\f") + " " + strings.Join(destinations, "\f")
}

func (b *broker) log() *modelStream { return b.named(b.names.LogStream()) }

// update changes the log's config. A JetStream source that stays keeps its position.
func (b *broker) update(s *modelStream, data []byte) {
	var config natsjs.StreamConfig
	must(json.Unmarshal(data, &config))
	slices.SortFunc(config.Sources, func(x, y *natsjs.StreamSource) int { return cmp.Compare(sourceNames(x), sourceNames(y)) })
	s.config = config

	previous := b.copiers
	b.copiers = nil
	for _, c := range previous {
		c.removed = true
	}
	for _, source := range config.Sources {
		b.note("the log copies %q from #%d", sourceNames(source), source.OptStartSeq)
		c := &copier{world: b.world, copyPosition: b.remembered[sourceNames(source)]}
		if i := slices.IndexFunc(previous, func(old *copier) bool { return sourceNames(old.config) == sourceNames(source) }); i >= 0 {
			c = previous[i]
		}
		c.config = source
		c.removed = false
		b.copiers = append(b.copiers, c)
	}
	b.wakeCopiers()
}

func (b *broker) wakeCopiers() {
	for _, c := range b.copiers {
		c.wake()
	}
}

// losePositions does what a restore of the log does to its JetStream sources.
func (b *broker) losePositions() {
	clear(b.remembered)
	for _, c := range b.copiers {
		c.copyPosition = copyPosition{}
	}
	b.wakeCopiers()
}

func (c *copier) wake() {
	if c.scheduled || c.removed {
		return
	}
	c.scheduled = true
	c.after(max(c.latency(), c.stalledUntil-c.now()), func() {
		c.scheduled = false
		if !c.removed {
			c.copyNext()
		}
	})
}

// next returns the message that is to be copied, whose sequence is 0 if there is none.
func (c *copier) next() *storedMsg {
	origin := c.broker.named(c.config.Name)
	if origin == nil {
		return &storedMsg{}
	}
	if identity := origin.identity(); c.identity != identity {
		c.copyPosition = copyPosition{seq: c.config.OptStartSeq - 1, identity: identity}
	}
	return origin.nextOn(c.config.SubjectTransforms[0].Source, c.seq+1)
}

func (c *copier) copyNext() {
	m := c.next()
	if m.seq == 0 {
		return
	}
	c.seq = m.seq
	h := maps.Clone(m.Header)
	h.Set(header.StreamSource, fmt.Sprintf("%s %d %s %s %s", c.config.Name, m.seq, sourceNames(c.config), m.Subject, c.identity))
	// Every source of the simulation only takes the first token away.
	_, target, _ := strings.Cut(m.Subject, ".")
	if c.broker.store(c.broker.log(), &nats.Msg{Subject: c.names.Publish(target), Header: h, Data: m.Data}, false).Duplicate {
		c.ran(situationDropped)
	} else {
		c.broker.remembered[sourceNames(c.config)] = c.copyPosition
	}
	c.wake()
}

func (c *copier) info() *natsjs.StreamSourceInfo {
	info := &natsjs.StreamSourceInfo{Name: c.config.Name, SubjectTransforms: c.config.SubjectTransforms}
	if c.next().seq > 0 {
		info.Lag = 1
	}
	if stored := c.broker.remembered[sourceNames(c.config)]; stored.identity == c.identity {
		info.Seq = stored.seq
	}
	if c.now() < c.stalledUntil {
		info.Lag = 0 // The server knows only what the last copy said.
	}
	return info
}

// identity returns what the server makes of the stream's time of creation, in getHash.
func (s *modelStream) identity() string {
	const digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	hash := sha256.Sum256([]byte(s.created.UTC().Format(time.RFC3339Nano)))
	for i, b := range hash {
		hash[i] = digits[int(b)%len(digits)]
	}
	return string(hash[:8])
}
