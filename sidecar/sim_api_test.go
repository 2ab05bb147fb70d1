package sidecar

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// apiRequest has the fields of every JetStream request that the model serves.
type apiRequest struct {
	follow.Query
	Subject        string                `json:"subject"`
	Filter         string                `json:"filter"`
	SubjectsFilter string                `json:"subjects_filter"`
	Consumer       natsjs.ConsumerConfig `json:"config"`
}

type apiReply struct {
	Error   *natsjs.APIError      `json:"error,omitempty"`
	Success bool                  `json:"success,omitempty"`
	Streams []string              `json:"streams,omitempty"`
	Message *follow.StoredMessage `json:"message,omitempty"`
}

func notFound(code natsjs.ErrorCode) apiReply {
	return apiReply{Error: &natsjs.APIError{Code: 404, ErrorCode: code, Description: "not found"}}
}

var apiVerbs = []string{
	"STREAM.CREATE", "STREAM.UPDATE", "STREAM.INFO", "STREAM.NAMES", "STREAM.PURGE", "STREAM.MSG.GET", "DIRECT.GET",
	"CONSUMER.CREATE", "CONSUMER.DELETE", "CONSUMER.LIST",
}

// serve answers a request to the JetStream API. call is its subject without the API's prefix.
func (b *broker) serve(r request, call string) {
	var asked apiRequest
	known := slices.IndexFunc(apiVerbs, func(verb string) bool { return strings.HasPrefix(call, verb) })
	if known < 0 || len(r.Data) > 0 && json.Unmarshal(r.Data, &asked) != nil {
		b.fail("model: the broker does not serve %s %s", call, r.Data)
		return
	}
	verb := apiVerbs[known]
	name, rest, _ := strings.Cut(strings.TrimPrefix(call, verb+"."), ".")
	if config := (natsjs.StreamConfig{}); verb == "STREAM.CREATE" && json.Unmarshal(r.Data, &config) == nil {
		b.create(config)
	}
	reply := apiReply{Success: true}
	switch s := b.named(name); {
	case verb == "STREAM.NAMES":
		overlaps := func(captured string) bool { return names.Overlap(captured, asked.Subject) }
		for _, listed := range b.streams {
			if slices.ContainsFunc(listed.config.Subjects, overlaps) {
				reply.Streams = append(reply.Streams, listed.config.Name)
			}
		}
	case s == nil:
		reply = notFound(natsjs.JSErrCodeStreamNotFound)
	case verb == "STREAM.CREATE", verb == "STREAM.INFO":
		respondJSON(r, fromAPI, b.info(s, asked.SubjectsFilter))
		return
	case verb == "STREAM.UPDATE":
		b.update(s, r.Data)
		respondJSON(r, fromAPI, b.info(s, ""))
		return
	case verb == "STREAM.PURGE":
		b.purge(s, cmp.Or(asked.Filter, ">"), cmp.Or(asked.Seq, s.last+1))
	case verb == "STREAM.MSG.GET":
		// No user blocks a default ID, so the mirror would rule this key out.
		if strings.Contains(asked.LastOn, ".block.id.=23") {
			b.counts["lookups while a mirror is behind"]++
		}
		reply = s.get(asked.Query)
	case verb == "DIRECT.GET":
		s.getDirect(r, rest)
		return
	case verb == "CONSUMER.CREATE":
		b.consume(r, s, asked.Consumer)
		return
	}
	respondJSON(r, fromAPI, reply)
}

func (b *broker) info(s *modelStream, filter string) natsjs.StreamInfo {
	state := natsjs.StreamState{Msgs: uint64(len(s.kept)), LastSeq: s.last, LastTime: s.lastAt, Subjects: map[string]uint64{}}
	if len(s.kept) > 0 {
		state.FirstSeq = s.kept[0].seq
		state.FirstTime = s.kept[0].at
	} else if s.last > 0 {
		state.FirstSeq = s.last + 1
	}
	for _, m := range s.kept {
		if matches(filter, m.Subject) {
			state.Subjects[m.Subject]++
		}
	}
	info := natsjs.StreamInfo{Config: s.config, Created: s.created, State: state, TimeStamp: time.Now().Add(s.skew)}
	if s == b.log() {
		for _, c := range b.copiers {
			info.Sources = append(info.Sources, c.info())
		}
	}
	return info
}

func (b *broker) purge(s *modelStream, filter string, before uint64) {
	count := len(s.kept)
	s.kept = slices.DeleteFunc(s.kept, func(m *storedMsg) bool { return m.seq < before && matches(filter, m.Subject) })
	if len(s.kept) < count && s.config.Name == b.names.LogStream() {
		b.note("the log is truncated before #%d", before)
		b.counts["truncations"]++
	}
}

func (s *modelStream) get(query follow.Query) apiReply {
	m := s.nextOn(cmp.Or(query.NextOn, ">"), query.Seq)
	for m.seq > 0 && m.at.Before(query.From) {
		m = s.nextOn(query.NextOn, m.seq+1)
	}
	if query.LastOn != "" {
		m = s.lastOn(query.LastOn)
	}
	if m.seq == 0 || query.LastOn+query.NextOn == "" && m.seq != query.Seq {
		return notFound(natsjs.JSErrCodeMessageNotFound)
	}
	return apiReply{Message: &follow.StoredMessage{
		Subject: m.Subject, Seq: m.seq, Time: m.at, Headers: encodeHeaders("", m.Header), Data: m.Data,
	}}
}

func (s *modelStream) getDirect(r request, subject string) {
	if subject == "" {
		r.host.fail("model: the broker does not serve %s %s", r.Subject, r.Data)
	}
	m := s.lastOn(subject)
	if m.seq == 0 {
		r.respond(fromAPI, "404 Message Not Found", nil, nil)
		return
	}
	r.respond(fromAPI, "", nats.Header{
		natsjs.StreamHeader: {s.config.Name}, natsjs.SubjectHeader: {m.Subject},
		natsjs.SequenceHeader: {strconv.FormatUint(m.seq, 10)}, natsjs.TimeStampHeaer: {m.at.UTC().Format(time.RFC3339Nano)},
	}, m.Data)
}

// consume creates a consumer. It pushes nothing before the reply has arrived. The reader would wait for
// the reply on a mutex, and synctest's time cannot pass while a goroutine does that.
func (b *broker) consume(r request, s *modelStream, config natsjs.ConsumerConfig) {
	reply, err := json.Marshal(natsjs.ConsumerInfo{Stream: s.config.Name, Name: "c", Config: config})
	if err != nil || r.host.loses("a reply") {
		return
	}
	r.host.transmit(fromAPI, func() {
		r.conn.deliver(r.Reply, "", &nats.Msg{Subject: r.Reply, Data: reply})
		c := &consumer{request: r, stream: s, config: config}
		for _, m := range s.kept {
			c.enqueue(s, m)
		}
		b.mirrors = append(slices.DeleteFunc(b.mirrors, func(old *consumer) bool { return old.gone }), c)
		c.heartbeat()
	})
}
