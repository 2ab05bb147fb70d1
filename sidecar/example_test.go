package sidecar_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
)

// A program can run the sidecar beside its own code, on its own connection.
func ExampleRun() {
	conn, disconnect := connect()
	defer disconnect()

	ctx, stop := context.WithCancel(context.Background())
	ready := make(chan struct{})
	stopped := make(chan error)
	go func() {
		stopped <- sidecar.Run(ctx, conn, sidecar.Config{
			Logger:  slog.New(slog.DiscardHandler),
			OnReady: func() { close(ready) },
		})
	}()
	<-ready

	reminders, err := conn.SubscribeSync("reminders")
	check(err)
	delayer, err := client.New(conn)
	check(err)
	_, err = delayer.Schedule(ctx, "reminders", []byte("water the plants"), client.In(50*time.Millisecond))
	check(err)
	reminder, err := reminders.NextMsg(time.Minute)
	check(err)
	fmt.Println(string(reminder.Data))

	// Run finishes the deliveries that it has begun, and returns nil.
	stop()
	fmt.Println(<-stopped)

	// Output:
	// water the plants
	// <nil>
}

// connect starts a server for the example. A real program would connect to its own.
func connect() (_ *nats.Conn, disconnect func()) {
	dir, err := os.MkdirTemp("", "delayer-example-")
	check(err)
	natsServer, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: dir, NoSigs: true,
	})
	check(err)
	natsServer.Start()
	if !natsServer.ReadyForConnections(time.Minute) {
		log.Fatal("nats-server did not start")
	}

	conn, err := nats.Connect(natsServer.ClientURL(), nats.MaxReconnects(-1))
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
