// Command order-timeout places two orders, pays one of them, and lets the other time out. It needs
// "delayer serve" on the NATS server at $NATS_URL, or on this machine.
//
// The calls to delayer are in shop.go.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
)

func main() {
	url := os.Getenv("NATS_URL")
	if url == "" {
		url = nats.DefaultURL
	}
	if err := run(context.Background(), url, os.Stdout); err != nil {
		log.Fatal(err, `; is "delayer serve --embedded" running?`)
	}
}

// run connects to NATS, sets up the shop, and plays through the two orders.
func run(ctx context.Context, url string, out io.Writer) error {
	conn, err := nats.Connect(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := natsjs.New(conn)
	if err != nil {
		return err
	}

	// This program always uses the same two orders, so it first drops any timeouts that are left from
	// the last time. A real shop would keep them.
	err = js.DeleteStream(ctx, timeoutStream)
	if err != nil && !errors.Is(err, natsjs.ErrStreamNotFound) {
		return err
	}
	timeouts, err := timeoutConsumer(ctx, js)
	if err != nil {
		return err
	}

	delayer, err := client.New(conn)
	if err != nil {
		return err
	}
	s := shop{delayer: delayer, payWithin: 2 * time.Second}
	return playOrders(ctx, s, timeouts, log.New(out, "", 0))
}

// playOrders pays one order in time, and the other after its timeout has arrived.
func playOrders(ctx context.Context, s shop, timeouts natsjs.Consumer, out *log.Logger) error {
	for _, order := range []string{"order-41", "order-42"} {
		if err := s.place(ctx, order); err != nil {
			return err
		}
		out.Println(order, "is placed")
	}
	if err := payAndPrint(ctx, s, "order-42", out); err != nil {
		return err
	}

	msg, err := timeouts.Next()
	if err != nil {
		return err
	}
	out.Println(string(msg.Data()), "has timed out")
	if err := msg.DoubleAck(ctx); err != nil {
		return err
	}
	return payAndPrint(ctx, s, "order-41", out)
}

func payAndPrint(ctx context.Context, s shop, order string, out *log.Logger) error {
	inTime, err := s.pay(ctx, order)
	if err != nil {
		return fmt.Errorf("paying: %w", err)
	}
	if inTime {
		out.Println(order, "is paid")
	} else {
		out.Println(order, "is paid too late, and refunded")
	}
	return nil
}
