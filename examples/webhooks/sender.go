package main

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
)

const webhookSubject = "webhooks.send"

// sender posts each message to an endpoint. It tries six times within about nine hours, and then
// leaves a dead letter.
type sender struct {
	delayer  *client.Client
	http     *http.Client
	endpoint string
}

// handle makes one attempt. If it leaves the message unacknowledged, JetStream delivers that again.
func (s sender) handle(msg natsjs.Msg) {
	// This must be shorter than the consumer's AckWait, which is 30 s.
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()

	var err error
	if failure := s.post(ctx, msg); failure == nil {
		err = msg.DoubleAck(ctx)
	} else {
		_, err = s.delayer.Retry(ctx, msg,
			client.Backoff(10*time.Second, time.Minute, 10*time.Minute, time.Hour, 8*time.Hour),
			client.MaxAttempts(6), client.Reason(failure.Error()))
	}
	if err != nil {
		slog.Warn("the webhook will come again", "error", err)
	}
}

func (s sender) post(ctx context.Context, msg natsjs.Msg) error {
	// An endpoint that hangs must leave time for the retry.
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.endpoint, bytes.NewReader(msg.Data()))
	if err != nil {
		return err
	}
	request.Header.Set("Webhook-Attempt", fmt.Sprint(client.Attempt(msg.Headers())))
	response, err := s.http.Do(request)
	if err != nil {
		return err
	}
	_ = response.Body.Close() // Only the status matters.
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("the endpoint answered %s", response.Status)
	}
	return nil
}

// webhookConsumer returns the consumer of the webhooks to send. Their stream gets the retries too.
func webhookConsumer(ctx context.Context, js natsjs.JetStream) (natsjs.Consumer, error) {
	stream, err := js.CreateOrUpdateStream(ctx, natsjs.StreamConfig{
		Name:      "WEBHOOKS",
		Subjects:  []string{webhookSubject},
		Retention: natsjs.WorkQueuePolicy,
	})
	if err != nil {
		return nil, err
	}
	return stream.CreateOrUpdateConsumer(ctx, natsjs.ConsumerConfig{Durable: "sender"})
}
