// Command order-timeout places two orders, pays one, and sees the other time out. It needs
// "delayer serve", on the server at NATS_URL or on this machine.
package main

import (
	"cmp"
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
	if err := run(context.Background(), cmp.Or(os.Getenv("NATS_URL"), nats.DefaultURL), os.Stdout); err != nil {
		log.Fatal(err, `; is "delayer serve --embedded" running?`)
	}
}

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
	// Every run uses the same two orders, so it drops what one that was cut short has left. A real shop would not.
	if err := js.DeleteStream(ctx, timeoutStream); err != nil && !errors.Is(err, natsjs.ErrStreamNotFound) {
		return err
	}
	unpaid, err := timedOut(ctx, js)
	if err != nil {
		return err
	}
	delayer, err := client.New(conn)
	if err != nil {
		return err
	}
	return trade(ctx, shop{delayer: delayer, payWithin: 2 * time.Second}, unpaid, log.New(out, "", 0))
}

func trade(ctx context.Context, s shop, unpaid natsjs.Consumer, say *log.Logger) error {
	pay := func(order string) error {
		inTime, err := s.pay(ctx, order)
		switch {
		case err != nil:
			return fmt.Errorf("paying: %w", err)
		case inTime:
			say.Println(order, "is paid")
		default:
			say.Println(order, "is paid too late, and refunded")
		}
		return nil
	}
	for _, order := range []string{"order-41", "order-42"} {
		if err := s.place(ctx, order); err != nil {
			return err
		}
		say.Println(order, "is placed")
	}
	if err := pay("order-42"); err != nil {
		return err
	}
	msg, err := unpaid.Next()
	if err != nil {
		return err
	}
	say.Println(string(msg.Data()), "has timed out")
	if err := msg.DoubleAck(ctx); err != nil {
		return err
	}
	return pay("order-41")
}
