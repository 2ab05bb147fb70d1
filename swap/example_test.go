package swap_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/swap"
)

// This example embeds a sidecar with a processor of its own, and replaces that processor while the
// sidecar runs.
func Example() {
	conn, stopServer := startServer()
	defer stopServer()

	// The first processor drops test orders.
	dropTests := swap.ProcessorFunc(func(_ context.Context, msg *swap.Message) (bool, error) {
		return !bytes.HasPrefix(msg.Body, []byte("test")), nil
	})
	var registry swap.Registry
	check(registry.Swap(swap.Step{Name: "drop-tests", Processor: dropTests}))

	stopSidecar := startSidecar(conn, &registry)
	defer stopSidecar()
	deliveries, err := conn.SubscribeSync("orders.timeout")
	check(err)

	schedule(conn, "test order")
	schedule(conn, "order 1")
	printNext(deliveries)

	// The second processor takes its place. It keeps every message, and changes the body.
	shout := swap.ProcessorFunc(func(_ context.Context, msg *swap.Message) (bool, error) {
		msg.Body = bytes.ToUpper(msg.Body)
		return true, nil
	})
	check(registry.Swap(swap.Step{Name: "shout", Processor: shout}))

	schedule(conn, "test order")
	printNext(deliveries)

	// Output:
	// order 1
	// TEST ORDER
}

// schedule asks for a message on orders.timeout in 10 milliseconds.
func schedule(conn *nats.Conn, body string) {
	msg := &nats.Msg{
		Subject: "delay.orders.timeout",
		Header:  nats.Header{"Delayer-In": {"10ms"}},
		Data:    []byte(body),
	}
	_, err := conn.RequestMsg(msg, time.Minute)
	check(err)
}

func printNext(deliveries *nats.Subscription) {
	msg, err := deliveries.NextMsg(time.Minute)
	check(err)
	fmt.Println(string(msg.Data))
}

// startSidecar runs a sidecar with the registry's processors, and returns when it is ready.
func startSidecar(conn *nats.Conn, registry *swap.Registry) (stop func()) {
	ready := make(chan struct{})
	config := sidecar.Config{
		Processors: registry,
		Logger:     slog.New(slog.DiscardHandler),
		OnReady:    func() { close(ready) },
	}
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		check(sidecar.Run(ctx, conn, config))
	}()
	<-ready
	return func() {
		cancel()
		<-stopped
	}
}

// startServer starts a nats-server with JetStream in this process, and connects to it.
func startServer() (conn *nats.Conn, stop func()) {
	dir, err := os.MkdirTemp("", "swap-example")
	check(err)
	natsServer, err := server.NewServer(&server.Options{
		Host:      "127.0.0.1",
		Port:      server.RANDOM_PORT,
		JetStream: true,
		StoreDir:  dir,
		NoSigs:    true,
	})
	check(err)
	natsServer.Start()
	if !natsServer.ReadyForConnections(time.Minute) {
		log.Fatal("nats-server did not start")
	}
	conn, err = nats.Connect(natsServer.ClientURL())
	check(err)
	return conn, func() {
		conn.Close()
		natsServer.Shutdown()
		natsServer.WaitForShutdown()
		check(os.RemoveAll(dir))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
