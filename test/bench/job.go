package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

const (
	bodyBytes    = 128
	subjects     = 64
	targetFilter = "out.>"
)

// job is one message. Its body says which, and when it is due, so every peer is audited alike.
type job struct {
	number int
	due    time.Time
}

func (j job) id() string      { return "job-" + strconv.Itoa(j.number) }
func (j job) subject() string { return "out." + strconv.Itoa(j.number%subjects) }
func (j job) dueText() string { return j.due.UTC().Format(time.RFC3339Nano) }

// body is random after its first 16 bytes, so that no peer gains by compressing it.
func (j job) body() []byte {
	body := binary.LittleEndian.AppendUint64(make([]byte, 0, bodyBytes), uint64(j.number))
	body = binary.LittleEndian.AppendUint64(body, uint64(j.due.UnixNano()))
	for len(body) < bodyBytes {
		body = binary.LittleEndian.AppendUint64(body, rand.Uint64())
	}
	return body
}

// lateness waits for count deliveries and audits them. Each is as late, in microseconds, as the
// target stream's timestamp is after its due time.
func (s *stage) lateness(ctx context.Context, count int) (*hdrhistogram.Histogram, error) {
	if err := s.awaitStored(ctx, count); err != nil {
		return nil, fmt.Errorf("waiting for %d deliveries: %w", count, err)
	}
	consumer, err := s.target.CreateConsumer(ctx, natsjs.ConsumerConfig{FilterSubject: targetFilter, AckPolicy: natsjs.AckNonePolicy, MemoryStorage: true})
	if err != nil {
		return nil, err
	}
	messages, err := consumer.Messages(natsjs.PullMaxMessages(window))
	if err != nil {
		return nil, err
	}
	defer messages.Stop()
	histogram, seen := hdrhistogram.New(1, runTimeout.Microseconds(), 4), make([]bool, count)
	for range count {
		msg, err := messages.Next(natsjs.NextContext(ctx))
		if err != nil {
			return nil, err
		}
		stored, err := msg.Metadata()
		if err != nil {
			return nil, err
		}
		number := binary.LittleEndian.Uint64(msg.Data())
		late := stored.Timestamp.Sub(time.Unix(0, int64(binary.LittleEndian.Uint64(msg.Data()[8:]))))
		if seen[number] || late < 0 {
			return nil, fmt.Errorf("message %d came twice, or early (%s late)", number, late)
		}
		seen[number] = true
		if err := histogram.RecordValue(late.Microseconds()); err != nil {
			return nil, err
		}
	}
	return histogram, nil
}

func (s *stage) awaitStored(ctx context.Context, count int) error {
	return poll(ctx, func() bool {
		info, err := s.target.Info(ctx, natsjs.WithSubjectFilter(targetFilter))
		if err != nil {
			return false
		}
		stored := 0
		for _, n := range info.State.Subjects {
			stored += int(n)
		}
		return stored >= count
	})
}
