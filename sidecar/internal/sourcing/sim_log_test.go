package sourcing_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/source"
	"github.com/nats-delayer/delayer/tracker"
)

const (
	partitionCount  = 3
	maxMessageBytes = 1024
)

// modelLog is the log. Its partitions are real, and apply each message as it is stored.
type modelLog struct {
	*world
	// entries has every message that was ever stored. Those before firstSeq are truncated.
	entries  []streams.LogHeaders
	firstSeq uint64
	// ids has when each Nats-Msg-Id was last stored.
	ids        map[string]time.Duration
	partitions [partitionCount]*tracker.Partition
	atLevelOne bool

	config  streams.SourcesConfig
	copiers []*copier
	// paused has the starts of the JetStream sources while the log is closed, and is nil while it is open.
	paused map[streams.Copying]uint64
	// remembered has the last copy of each JetStream source, even of one that was removed.
	remembered map[streams.Copying]position
}

func newModelLog(w *world) *modelLog {
	l := &modelLog{world: w, firstSeq: 1, ids: map[string]time.Duration{}, remembered: map[streams.Copying]position{}}
	for number := range l.partitions {
		l.partitions[number] = tracker.NewPartition(model.TrackerConfig{Names: w.names, Partition: number})
	}
	return l
}

func headerBytes(h nats.Header) int { return (&nats.Msg{Header: h}).Size() }

// targetOf maps a subject. Every source of the simulation replaces only the first token.
func (l *modelLog) targetOf(copying streams.Copying, subject string) string {
	first, _, _ := strings.Cut(strings.TrimPrefix(copying.Destination, l.names.Publish("")), ".")
	_, rest, _ := strings.Cut(subject, ".")
	return first + "." + rest
}

func (l *modelLog) append(partition int, target string, h nats.Header) streams.LogHeaders {
	stored := streams.LogHeaders{
		Seq:       uint64(len(l.entries)) + 1,
		Time:      l.clock().UnixNano(),
		Partition: partition,
		Target:    target,
		Header:    h,
	}
	l.entries = append(l.entries, stored)
	return stored
}

func (l *modelLog) storeCopy(copying streams.Copying, copied position, m *message, h nats.Header) {
	id := h.Get(header.MsgID)
	if storedAt, isKnown := l.ids[id]; id != "" && isKnown && l.now-storedAt < l.conditions.duplicateWindow {
		l.note("the log drops %v", m)
		l.counts[dropped]++
		m.lostAtLevelOne = m.lostAtLevelOne || l.atLevelOne && l.ledger.revision == 0
		return
	}
	l.ids[id] = l.now
	l.remembered[copying] = copied
	l.storeSourced(l.targetOf(copying, m.Subject), h, m.Data)
}

// storeSourced stores a copy or a fetched message, and tells the users what its partition has made of it.
func (l *modelLog) storeSourced(target string, h nats.Header, body []byte) {
	if headerBytes(h)+len(body) > maxMessageBytes {
		l.fail("P1: an entry for %s is too large for the log", target)
	}
	stored := l.append(l.names.Partition(target, partitionCount), target, h)
	l.onEntry(&stored, l.apply(&stored, body, nil))
}

func (l *modelLog) storeCommand(partition int, h nats.Header, command *model.AdminCommand) {
	stored := l.append(partition, "", h)
	l.note("log #%d: partition %d is told %+v", stored.Seq, partition, *command)
	l.apply(&stored, nil, command)
}

func (l *modelLog) announce(partition int, h nats.Header, encoded []byte) {
	command, err := codec.DecodeAdminCommand(encoded)
	must(err)
	l.storeCommand(partition, h, command)
}

func (l *modelLog) apply(stored *streams.LogHeaders, body []byte, command *model.AdminCommand) *model.Entry {
	partition := l.partitions[stored.Partition]
	entry, _ := partition.Admit(&model.RawEntry{
		Seq:      stored.Seq,
		Time:     stored.Time,
		Target:   stored.Target,
		Header:   maps.Clone(stored.Header),
		BodySize: len(body),
		Body:     body,
		Admin:    command,
	})
	partition.Apply(&entry)
	return &entry
}

// claim has an owner of the given level claim every partition.
func (l *modelLog) claim(at level.Level) {
	l.note("the partitions are claimed at level %d", at)
	l.atLevelOne = at == level.One
	settings := model.Settings{History: int64(time.Hour), HistoryLimit: 1 << 30, IndexLimit: 1 << 30}
	for number, partition := range l.partitions {
		_, epoch, _ := partition.Owner()
		stored := l.append(number, "", nil)
		claim := &model.Claim{Level: at, Owner: "owner", Settings: settings}
		partition.ApplyRecord(stored.Seq, stored.Time, &model.Record{Epoch: epoch + 1, Claim: claim})
	}
}

// startAtLevelOne sets sources as the first release did, which had none that cancel.
func (w *world) startAtLevelOne(sources []source.Source) {
	w.counts[upgrades]++
	w.log.claim(level.One)
	config := streams.SourcesConfig{Starts: map[streams.Copying]uint64{}}
	command := &model.AdminCommand{Level: level.One, Kind: model.SetSources}
	for _, src := range sources {
		if src.Cancel {
			continue
		}
		copying := streams.Copying{Stream: src.Stream, Filter: src.Filter, Destination: w.names.Publish(src.Destination())}
		config.Sources = append(config.Sources, src)
		config.Starts[copying] = w.origin(src.Stream).lastSeq
		if src.FromFirst {
			config.Starts[copying] = 0
		}
		command.Sources = append(command.Sources,
			model.SourceDefaults{Stream: src.Stream, Filter: src.Filter, Delay: src.Delay.String(), IDHeader: src.IDHeader})
	}
	for number := range partitionCount {
		w.log.storeCommand(number, nil, command)
	}
	w.log.configure(config)
	w.onSourcesSet(config.Sources, len(w.users.messages))
}

func (l *modelLog) configure(config streams.SourcesConfig) {
	l.note("the log's config is version %d, with %+v", config.Version, config.Starts)
	l.config = config
	if l.paused != nil {
		clear(l.paused)
		maps.Copy(l.paused, config.Starts)
		return
	}
	l.setCopiers(config.Starts)
}

func (l *modelLog) close() {
	l.paused = map[streams.Copying]uint64{}
	for _, c := range l.copiers {
		l.paused[c.Copying] = c.start
	}
	l.setCopiers(nil)
}

func (l *modelLog) open() {
	l.note("the log is opened")
	l.setCopiers(l.paused)
	l.paused = nil
}

// setCopiers starts and stops JetStream sources. One that stays keeps its position, and only gets a new start.
func (l *modelLog) setCopiers(starts map[streams.Copying]uint64) {
	l.copiers = slices.DeleteFunc(l.copiers, func(c *copier) bool {
		start, stays := starts[c.Copying]
		c.start = start
		if !stays {
			c.epoch++
		}
		return !stays
	})
	inOrder := func(a, b streams.Copying) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) }
	for _, copying := range slices.SortedFunc(maps.Keys(starts), inOrder) {
		if !slices.ContainsFunc(l.copiers, func(c *copier) bool { return c.Copying == copying }) {
			c := &copier{world: l.world, Copying: copying, start: starts[copying]}
			l.copiers = append(l.copiers, c)
			c.restart()
		}
	}
}

func (l *modelLog) changeLeader() {
	for _, c := range l.copiers {
		c.restart()
	}
}

// losePositions does what a restore of the log does to its JetStream sources.
func (l *modelLog) losePositions() {
	clear(l.remembered)
	l.changeLeader()
}

func (l *modelLog) truncate(before uint64) {
	if before > l.firstSeq {
		l.note("the log is truncated before #%d", before)
		l.counts[truncations]++
		l.firstSeq = before
	}
}

func (l *modelLog) state() streams.SourcedLog {
	state := streams.SourcedLog{
		SourcesConfig: l.config,
		Progress:      map[streams.Copying]streams.Progress{},
		Server:        l.conditions.server,
		FirstSeq:      l.firstSeq,
		LastSeq:       uint64(len(l.entries)),
	}
	state.LastTime = l.timeOf(state.LastSeq)
	state.Starts = map[streams.Copying]uint64{}
	for _, c := range l.copiers {
		state.Starts[c.Copying] = c.start
		state.Progress[c.Copying] = c.progress()
	}
	state.Closed = l.paused != nil
	maps.Copy(state.Starts, l.paused)
	return state
}

func (l *modelLog) timeOf(seq uint64) int64 {
	if seq < l.firstSeq || seq > uint64(len(l.entries)) {
		return 0
	}
	return l.entries[seq-1].Time
}
