package tracker

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/cockroachdb/datadriven"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/tracker/internal/compact"
)

// TestScenarios runs the files in testdata, which state the tracker's rules as examples. Each case is a
// command, its input, a line of dashes, and the output that is expected.
//
// The broker's clock starts at 2030-01-01T00:00:00Z, and times are written as durations since then. Any
// command takes at=TIME, which sets the clock first.
//
//	start [SETTINGS]           begin a new log, whose record 1 claims epoch 1
//	claim epoch=N [SETTINGS]   write a claim
//	publish [SUBJECT]          write an entry, whose headers are the input; a line "body: TEXT" is its body
//	request [SUBJECT]          the same, for a request that waits for the answer
//	admin pause|resume PATTERN
//	admin cancel seqs=(N, ...)
//	admin move seqs=(N, ...) to=TIME
//	admin source stream=S filter=F [delay=D] [id-header=H]
//	readings version=N         set the readings, one on each line of the input:
//	                               STREAM FILTER [after=N] [skip=FILTER:N] [boundary=N] [checked=N] [identity=I]
//	                                   [delay=D] [id-header=H] [id-field=F] [hold=D] [cancel]
//	                           The token is the stream's name, and the destination is delay.orders.
//	record [epoch=N] [barrier=TIME]
//	                           write a record, with one part on each line of the input:
//	                               release SEQ VERDICT [UNTIL]
//	                               settle SEQ OUTCOME
//	                               resolve SEQ DUE
//	                               spend KEY INTERVAL [SEQ...]
//	                               refund KEY AT
//	deliver                    release what is due, and settle it as accepted, until nothing is due
//	due [limit=N]              show what the owner would choose for its next round
//	offer SEQ...|all           offer messages that are set aside
//	spent                      show when the keys of the rate limit have all of their turns again
//	get SUBJECT ID...          show messages
//	weigh                      show the estimated bytes that count toward the index limit
//	restart                    continue with a tracker that is restored from a snapshot
//
// SETTINGS are level=N, history=D, history-limit=N, index-limit=N, retry-for=D and
// allow-targets=(PATTERN, ...).
//
// Write a new case's output from the manual, and then see whether the tracker agrees. The flag -rewrite
// records whatever the tracker does, right or wrong.
func TestScenarios(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := &scenario{}
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			return s.run(command{t: t, TestData: d})
		})
	})
}

// command is one case of a scenario file.
type command struct {
	*datadriven.TestData
	t *testing.T
}

func (c command) check(err error) {
	if err != nil {
		c.Fatalf(c.t, "%v", err)
	}
}

// words returns the arguments that have no value.
func (c command) words() (words []string) {
	for _, arg := range c.CmdArgs {
		if len(arg.Vals) == 0 {
			words = append(words, arg.Key)
		}
	}
	return words
}

func (c command) values(key string) []string {
	arg, _ := c.Arg(key)
	return arg.Vals
}

// value returns an argument's value, or fallback if the argument is not given.
func (c command) value(key, fallback string) string {
	if values := c.values(key); len(values) > 0 {
		return values[0]
	}
	return fallback
}

func (c command) number(text string) uint64 {
	n, err := strconv.ParseUint(text, 10, 63)
	c.check(err)
	return n
}

func (c command) duration(text string) int64 {
	d, err := time.ParseDuration(text)
	c.check(err)
	return int64(d)
}

func (c command) time(text string) int64 { return int64(origin) + c.duration(text) }

// choice returns the position of a word among the options.
func (c command) choice(word string, options ...string) int {
	i := slices.Index(options, word)
	if i < 0 {
		c.Fatalf(c.t, "%q is not one of %v", word, options)
	}
	return i
}

// scenario is the state of one scenario file.
type scenario struct {
	tracker *Partition
	clock   int64
	output  strings.Builder
	// shown is the number of the first final state that has not been printed.
	shown uint64
}

func (s *scenario) run(c command) string {
	s.output.Reset()
	if c.HasArg("at") {
		s.clock = c.time(c.value("at", ""))
	}
	switch c.Cmd {
	case "start":
		*s = scenario{tracker: NewPartition(testConfig), clock: int64(origin)}
		s.claim(c)
	case "claim":
		s.claim(c)
	case "publish", "request":
		s.publish(c)
	case "admin":
		s.admin(c)
	case "readings":
		s.readings(c)
	case "record":
		s.record(c)
	case "deliver":
		s.deliver()
	case "due":
		s.due(c)
	case "offer":
		s.offer(c)
	case "spent":
		s.spent()
	case "get":
		s.get(c)
	case "weigh":
		s.printf("%d bytes", s.tracker.EstimatedBytes())
	case "restart":
		s.tracker = restored(c.t, s.tracker, compact.NewHasher())
	default:
		c.Fatalf(c.t, "unknown command %q", c.Cmd)
	}
	return s.output.String()
}

func (s *scenario) nextSeq() uint64 { return s.tracker.Applied() + 1 }

func (s *scenario) publish(c command) {
	raw := model.RawEntry{Header: map[string][]string{}}
	if words := c.words(); len(words) > 0 {
		raw.Target = words[0]
	}
	for line := range strings.Lines(c.Input) {
		name, value, _ := strings.Cut(line, ":")
		if name == "body" {
			raw.Body = []byte(value)
			raw.BodySize = len(value)
			continue
		}
		raw.Header[name] = append(raw.Header[name], strings.TrimSpace(value))
	}
	s.applyEntry(&raw, c.Cmd == "request")
}

func (s *scenario) admin(c command) {
	words := c.words()
	admin := &model.AdminCommand{
		Kind: model.AdminKind(c.choice(words[0], "pause", "resume", "cancel", "move", "source")),
		Due:  c.time(c.value("to", "0s")),
	}
	if len(words) > 1 {
		admin.Pattern = words[1]
	}
	for _, seq := range c.values("seqs") {
		admin.Seqs = append(admin.Seqs, c.number(seq))
	}
	if admin.Kind == model.SetSources {
		admin.Sources = []model.SourceDefaults{{
			Stream:   c.value("stream", ""),
			Filter:   c.value("filter", ""),
			Delay:    c.value("delay", ""),
			IDHeader: c.value("id-header", ""),
		}}
	}
	s.applyEntry(&model.RawEntry{Header: map[string][]string{}, Admin: admin}, admin.Kind != model.SetSources)
}

func (s *scenario) readings(c command) {
	admin := &model.AdminCommand{Kind: model.SetReadings, Version: c.number(c.value("version", ""))}
	for text := range strings.Lines(c.Input) {
		stream, args, err := datadriven.ParseLine(text)
		c.check(err)
		line := command{t: c.t, TestData: &datadriven.TestData{Pos: c.Pos, CmdArgs: args}}
		filter := line.words()[0]
		reading := model.Reading{
			Name: model.ReadingName{
				Stream: stream, Filters: filter, Destinations: "delay.orders", Identity: line.value("identity", ""),
			},
			Defaults: model.SourceDefaults{
				Stream:   stream,
				Filter:   filter,
				Delay:    line.value("delay", ""),
				IDHeader: line.value("id-header", ""),
				IDField:  line.value("id-field", ""),
				Hold:     line.value("hold", ""),
				Cancel:   line.HasArg("cancel"),
			},
			Token:    stream,
			Takes:    []model.Span{{Filter: filter, After: line.number(line.value("after", "0")), UpTo: math.MaxUint64}},
			Boundary: line.number(line.value("boundary", "0")),
			Checked:  line.number(line.value("checked", "0")),
		}
		if skipped, upTo, hasSkip := strings.Cut(line.value("skip", ""), ":"); hasSkip {
			reading.Skips = []model.Span{{Filter: skipped, UpTo: line.number(upTo)}}
		}
		admin.Readings = append(admin.Readings, reading)
	}
	s.applyEntry(&model.RawEntry{Header: map[string][]string{}, Admin: admin}, false)
}

func (s *scenario) applyEntry(raw *model.RawEntry, wantsAnswer bool) {
	raw.Seq = s.nextSeq()
	raw.Time = s.clock
	if wantsAnswer {
		raw.Header[header.Ask] = []string{fmt.Sprint("entry ", raw.Seq)}
	}
	entry, _ := s.tracker.Admit(raw)
	effects := s.tracker.Apply(&entry)

	s.printf("entry %d", raw.Seq)
	s.printEffects(effects)
	if m, _ := s.tracker.Get(raw.Target, model.DefaultID(raw.Seq)); m.State == model.Pending {
		s.printf("scheduled %s, due %s", describe(&m), sinceOrigin(m.Due))
	}
}

func (s *scenario) claim(c command) {
	settings := model.Settings{
		History:      c.duration(c.value("history", "1h")),
		HistoryLimit: int64(c.number(c.value("history-limit", "1000000"))),
		IndexLimit:   int64(c.number(c.value("index-limit", "1000000"))),
		RetryFor:     c.duration(c.value("retry-for", "1h")),
		AllowTargets: c.values("allow-targets"),
	}
	claim := &model.Claim{Level: level.Level(c.number(c.value("level", fmt.Sprint(level.Current)))), Settings: settings}
	s.showRecord(&model.Record{Epoch: c.number(c.value("epoch", "1")), Claim: claim})
}

// newRecord returns an empty record of the current owner, who has checked the blocks just now.
func (s *scenario) newRecord() *model.Record {
	_, epoch, _ := s.tracker.Owner()
	return &model.Record{Epoch: epoch, Barrier: s.clock}
}

func (s *scenario) record(c command) {
	record := s.newRecord()
	if c.HasArg("epoch") {
		record.Epoch = c.number(c.value("epoch", ""))
	}
	if c.HasArg("barrier") {
		record.Barrier = c.time(c.value("barrier", ""))
	}
	for line := range strings.Lines(c.Input) {
		words := strings.Fields(line)
		seq := c.number(words[1])
		switch words[0] {
		case "release":
			record.Releases = append(record.Releases, parseRelease(c, seq, words[2:]))
		case "settle":
			outcome := model.Outcome(c.choice(words[2], "accepted", "refused", "unsure", "rejected"))
			fault := model.NewFault("from_target", "the target's reason")
			record.Settles = append(record.Settles, model.Settle{Seq: seq, Outcome: outcome, Fault: fault})
		case "resolve":
			resolve := model.Resolve{Seq: seq, Entry: seq, Due: c.time(words[2])}
			record.Resolves = append(record.Resolves, resolve)
		case "spend":
			record.Spends = append(record.Spends, parseSpend(c, seq, words[2:]))
		case "refund":
			record.Refunds = append(record.Refunds, model.Refund{Key: seq, At: c.time(words[2])})
		default:
			c.Fatalf(c.t, "unknown part of a record: %s", line)
		}
	}
	s.showRecord(record)
}

func parseRelease(c command, seq uint64, words []string) model.Release {
	verdict := c.choice(words[0], "send", "block", "filter", "dead-letter", "expire", "defer", "retry", "wait",
		"found", "set-aside", "set-aside-and-wait")
	release := model.Release{
		Seq:     seq,
		Verdict: model.Verdict(verdict),
		Fault:   model.NewFault("from_processor", "the processor's reason"),
	}
	if len(words) > 1 {
		release.Until = c.time(words[1])
	}
	return release
}

func (s *scenario) applyRecord(record *model.Record) *model.Effects {
	return s.tracker.ApplyRecord(s.nextSeq(), s.clock, record)
}

func (s *scenario) showRecord(record *model.Record) {
	s.printf("record %d", s.nextSeq())
	s.printEffects(s.applyRecord(record))
}

// deliver writes two records for each round: a release, and a settle.
func (s *scenario) deliver() {
	for s.tracker.NextReady(allQueues) <= s.clock {
		releases := s.newRecord()
		for _, batch := range s.tracker.DueBatches(s.clock, 100, 1<<20, allQueues) {
			for _, m := range batch.Messages {
				releases.Releases = append(releases.Releases, model.Release{Seq: m.Seq})
			}
		}
		settles := s.newRecord()
		for _, m := range s.applyRecord(releases).Released {
			settles.Settles = append(settles.Settles, model.Settle{Seq: m.Seq})
			if m.State == model.Dead {
				s.printf("stored the dead letter of %s", describe(&m))
			}
		}
		s.printEffects(s.applyRecord(settles))
	}
	if s.output.Len() == 0 {
		s.printf("nothing is due")
	}
}

func (s *scenario) due(c command) {
	limit := int(c.number(c.value("limit", "100")))
	batches := s.tracker.DueBatches(s.clock, limit, 1<<20, allQueues)
	for _, batch := range batches {
		var messages []string
		for _, m := range batch.Messages {
			messages = append(messages, describe(&m))
		}
		subject := batch.Subject
		if subject == model.DeadLetterQueue {
			subject = "dead letters"
		}
		if batch.Expired {
			subject += " (not to be sent)"
		}
		s.printf("%s: %s", subject, strings.Join(messages, ", "))
	}
	if len(batches) > 0 {
		return
	}
	if next := s.tracker.NextReady(allQueues); next != model.Never {
		s.printf("nothing until %s", sinceOrigin(next))
	} else {
		s.printf("nothing")
	}
}

func (s *scenario) get(c command) {
	words := c.words()
	for _, id := range words[1:] {
		m, found := s.tracker.Get(words[0], id)
		if !found {
			s.printf("%s is not found", id)
			continue
		}
		s.printf("%s is %s, due %s", describe(&m), m.State, sinceOrigin(m.Due))
		if m.Fault != nil {
			s.printf("  %s", m.Fault.Text())
		}
	}
}

var resultNames = [...]string{model.NotFound: "not_found", model.Done: "cancelled", model.TooLate: "too_late"}

// printEffects prints the messages that have ended since the last call, and then the effects.
func (s *scenario) printEffects(effects *model.Effects) {
	for final := range s.tracker.FinalStates(s.shown) {
		m := final.Message()
		if m.Fault != nil {
			s.printf("ended %s: %s (%s)", describe(&m), m.State, m.Fault.Code)
		} else {
			s.printf("ended %s: %s", describe(&m), m.State)
		}
	}
	_, s.shown = s.tracker.HistoryRange()

	for _, m := range effects.Released {
		if m.State == model.Dead {
			s.printf("released %s as a dead letter", describe(&m))
		} else {
			s.printf("released %s", describe(&m))
		}
	}
	for _, cancel := range effects.Cancels {
		s.printf("cancel record for %s: %s, by %s", cancel.ID, resultNames[cancel.Result], cancel.By)
	}
	for _, answer := range effects.Answers {
		s.printf("answer to %s: %d done, %d too late", answer.Ask, answer.Done, answer.TooLate)
		if answer.Refusal != nil {
			s.printf("  refused (%s)", answer.Refusal.Code)
		}
	}
}

func (s *scenario) printf(format string, args ...any) { fmt.Fprintf(&s.output, format+"\n", args...) }

// describe returns a message's default ID, followed by its own ID or that of its next run.
func describe(m *model.Message) string {
	if m.ID == "" {
		return m.Name()
	}
	return model.DefaultID(m.Seq) + " " + m.RunID()
}

func sinceOrigin(t int64) string { return (time.Duration(t) - origin).String() }
