// Command webhooks posts each message on webhooks.send to the URL that is its argument, and retries those
// that fail. docs/guides/retries.md explains it.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/signal"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	if len(os.Args) != 2 {
		return errors.New("give the URL of the endpoint as the only argument")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	conn, err := nats.Connect(cmp.Or(os.Getenv("NATS_URL"), nats.DefaultURL))
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := natsjs.New(conn)
	if err != nil {
		return err
	}
	delayer, err := client.New(conn)
	if err != nil {
		return err
	}
	consumer, err := webhookConsumer(ctx, js)
	if err != nil {
		return err
	}

	s := sender{delayer: delayer, http: http.DefaultClient, endpoint: os.Args[1]}
	// A message that waited in a buffer behind a slow endpoint would outlast its AckWait.
	consuming, err := consumer.Consume(s.handle, natsjs.PullMaxMessages(1))
	if err != nil {
		return err
	}
	defer consuming.Stop()
	<-ctx.Done()
	return nil
}
