package jetstream

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/stall"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
)

// untransformedPartition is the partition that gets the messages which the server did not transform.
// The server skips the transform if the published subject has a literal * or > in it. Such a message
// keeps its subject, delay.<target>, and this partition dead-letters it.
const untransformedPartition = 0

// brokenLineHeader is the name that parseHeadersLeniently gives to a line which is not a header. It
// is not a valid header name, so the message is refused.
const brokenLineHeader = "(a line with no colon)"

// Read follows some of the log's partitions, and passes their messages to options.Handle in the
// order of the log. It returns nil when the context ends, or an error that matches
// follow.ErrChanged if the log no longer holds what was read.
//
// One consumer serves all the partitions. With a consumer for each, the server would check every
// message once for each partition.
func (l *Log) Read(ctx context.Context, options streams.ReadOptions) error {
	subjects := l.subjectParser()
	handle := func(m follow.Message) {
		if lostHeaders(m) {
			m.Header = l.rereadHeaders(ctx, m.Seq)
			if ctx.Err() != nil {
				return
			}
		}
		message := streams.LogMessage{Seq: m.Seq, Time: m.Time, Header: m.Header, Data: m.Data, Size: m.Size()}
		partition, ok := subjects.parse(m.Subject, &message)
		if ok {
			options.Handle(partition, message)
		}
	}
	reader := follow.Reader{
		JetStream:    l.js,
		Log:          l.logger,
		Stream:       l.Name(),
		Filters:      l.filters(options.Partitions),
		Handle:       handle,
		Verify:       options.Verify,
		MustRecreate: options.MustRecreate,
		LastSeq:      options.AfterSeq,
		LastTime:     options.AfterTime,
	}
	return reader.Run(ctx)
}

// Start returns the sequence of the log's first message.
func (l *Log) Start(ctx context.Context) (uint64, error) {
	ctx, stop := wait.Timeout(ctx, "finding the log's start", storeTimeout)
	defer stop()
	info, err := follow.Info(ctx, l.js, l.Name())
	if err != nil {
		return 0, err
	}
	return info.State.FirstSeq, nil
}

// Message returns the sequence, the time, the headers and the data of one message. Its Seq is zero if
// the log does not have that message.
func (l *Log) Message(ctx context.Context, seq uint64) (streams.LogMessage, error) {
	msg, err := follow.Get(ctx, l.js, l.Name(), follow.Query{Seq: seq})
	if msg.Seq == 0 {
		return streams.LogMessage{}, err
	}
	return streams.LogMessage{Seq: msg.Seq, Time: msg.Time.UnixNano(), Header: decodeHeaders(msg.Headers), Data: msg.Data}, nil
}

// filters returns the consumer filters for some partitions. No filter is needed to read all of them.
func (l *Log) filters(partitions []int) []string {
	if len(partitions) >= l.Partitions() {
		return nil
	}
	var filters []string
	for _, partition := range partitions {
		filters = append(filters, l.partitionFilter(partition))
		if partition == untransformedPartition {
			filters = append(filters, l.layout.Names.Publish(">"))
		}
	}
	return filters
}

// subjectParser reads the subjects under which the log stores its messages.
type subjectParser struct {
	partitionRoot string // such as "_DELAYER."
	publishRoot   string // such as "delay."
}

func (l *Log) subjectParser() subjectParser {
	return subjectParser{partitionRoot: l.layout.Names.Inner(""), publishRoot: l.layout.Names.Publish("")}
}

// parse returns the partition that a subject belongs to, and sets the message's Target and IsRecord.
// It returns false if the subject belongs to no partition.
func (p subjectParser) parse(subject string, message *streams.LogMessage) (partition int, ok bool) {
	if target, untransformed := strings.CutPrefix(subject, p.publishRoot); untransformed {
		message.Target = target
		return untransformedPartition, true
	}

	// A copy keeps its origin's subject if that has a literal * or > in it.
	inner, isInner := strings.CutPrefix(subject, p.partitionRoot)
	number, rest, _ := strings.Cut(inner, ".")
	partition, err := strconv.Atoi(number)
	// A spelling such as "01" must not count, because the filter for partition 1 would not match it.
	if !isInner || err != nil || strconv.Itoa(partition) != number {
		return 0, false
	}
	_, message.Target, _ = strings.Cut(rest, ".")
	message.IsRecord = rest == recordToken
	return partition, true
}

// lostHeaders reports whether nats.go has dropped a message's headers. It drops all of them if one
// line has no colon, which a line feed inside a header's value is enough to cause.
func lostHeaders(m follow.Message) bool {
	return m.Header == nil && m.Size() > len(m.Subject)+len(m.Reply)+len(m.Data)
}

// rereadHeaders fetches a message's headers as bytes and parses them itself, so that a cancel among
// them still applies and the dead letter has them all. It retries until the context ends, because
// every instance must see the same headers.
func (l *Log) rereadHeaders(ctx context.Context, seq uint64) nats.Header {
	backoff := wait.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	for {
		msg, err := follow.Get(ctx, l.js, l.Name(), follow.Query{Seq: seq})
		stall.Work{Failure: "cannot get a message's headers from the log, so reading stops there"}.Note(ctx, err)
		if err == nil {
			return parseHeadersLeniently(msg.Headers)
		}
		if !backoff.Sleep(ctx) {
			return nil
		}
	}
}

// decodeHeaders parses stored headers as Read would.
func decodeHeaders(stored []byte) nats.Header {
	header, err := nats.DecodeHeadersMsg(stored)
	if err != nil {
		return parseHeadersLeniently(stored)
	}
	return header
}

// parseHeadersLeniently parses stored headers, and never fails. A line that is not a header becomes
// a value of brokenLineHeader.
func parseHeadersLeniently(stored []byte) nats.Header {
	header := nats.Header{}
	for line := range strings.Lines(string(stored)) {
		line = strings.TrimRight(line, "\r\n")
		name, value, isHeader := strings.Cut(line, ":")
		switch {
		case isHeader:
			header.Add(name, strings.TrimLeft(value, " \t"))
		case line != "" && line != "NATS/1.0":
			header.Add(brokenLineHeader, line)
		}
	}
	return header
}
