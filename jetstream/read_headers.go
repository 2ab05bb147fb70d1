package jetstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
)

// headerBuffer is how many messages a headerReader reads ahead.
const headerBuffer = 4096

// headerReader follows the headers of the whole log, on a goroutine of its own.
type headerReader struct {
	// messages is closed when the goroutine ends, and err then says why.
	messages chan streams.LogHeaders
	err      error
	stop     context.CancelFunc
	// taken is the sequence of the last message that was taken from the channel.
	taken uint64
}

// ReadLog passes the log's messages after one sequence to handle, without their bodies. It returns after
// the message at upTo, or when handle returns false. The consumer stays until StopReading, for a call that
// goes on from the same place.
func (s *Sources) ReadLog(ctx context.Context, after, upTo uint64, handle func(*streams.LogHeaders) bool) error {
	if s.reader == nil || s.reader.taken != after {
		s.StopReading()
		s.reader = s.log.startHeaderReader(context.WithoutCancel(ctx), after)
	}
	silence := time.NewTicker(originTimeout)
	defer silence.Stop()
	takenAtTick := after
	for s.reader.taken < upTo {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-silence.C:
			if s.reader.taken == takenAtTick {
				return errors.New("stream " + s.log.Name() + " sends no messages")
			}
			takenAtTick = s.reader.taken
		case message, open := <-s.reader.messages:
			if !open {
				err := s.reader.err
				s.StopReading()
				return fmt.Errorf("reading stream %s: %w", s.log.Name(), err)
			}
			s.reader.taken = message.Seq
			if !handle(&message) {
				return nil
			}
		}
	}
	return nil
}

// StopReading removes the consumer of ReadLog, if there is one.
func (s *Sources) StopReading() {
	if s.reader == nil {
		return
	}
	s.reader.stop()
	for range s.reader.messages { // This waits for the goroutine to end.
	}
	s.reader = nil
}

func (l *Log) startHeaderReader(ctx context.Context, after uint64) *headerReader {
	ctx, stop := context.WithCancel(ctx)
	r := &headerReader{messages: make(chan streams.LogHeaders, headerBuffer), stop: stop, taken: after}
	subjects := l.subjectParser()
	handle := func(m follow.Message) {
		if lostHeaders(m) {
			m.Header = l.rereadHeaders(ctx, m.Seq)
		}
		var parsed streams.LogMessage
		partition, ok := subjects.parse(m.Subject, &parsed)
		if !ok {
			partition = -1
		}
		message := streams.LogHeaders{Seq: m.Seq, Time: m.Time, Partition: partition, Target: parsed.Target, Header: m.Header}
		select {
		case r.messages <- message:
		case <-ctx.Done():
		}
	}
	reader := follow.Reader{
		JetStream:   l.js,
		Stream:      l.Name(),
		Handle:      handle,
		HeadersOnly: true,
		StartSeq:    after + 1,
	}
	go func() {
		defer close(r.messages)
		r.err = reader.RunOnce(ctx)
	}()
	return r
}
