package jetstream_test

import (
	"context"
	"fmt"
	"log"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/jetstream"
)

// This example creates a deployment's streams before any sidecar starts, and limits the disk space
// that dead letters may take.
func Example() {
	ctx := context.Background()
	serverURL, stopServer := startExampleServer()
	defer stopServer()
	conn, err := nats.Connect(serverURL)
	check(err)
	defer conn.Close()
	js, err := natsjs.New(conn)
	check(err)

	check(jetstream.CheckServer(conn.ConnectedServerVersion()))

	// These streams are for: delayer serve --subjects 'orders.>' --partitions 4
	deployment := jetstream.Deployment{Subjects: []string{"orders.>"}, Partitions: 4, MaxPayload: conn.MaxPayload()}
	configs, err := deployment.StreamConfigs()
	check(err)

	for _, config := range configs {
		if config.Name == "DELAYER_DEAD" {
			config.MaxBytes = 10 << 20
		}
		_, err := js.CreateStream(ctx, config)
		check(err)
		fmt.Println("created", config.Name)
	}
	// Output:
	// created DELAYER_LOG
	// created DELAYER_PAGES
	// created DELAYER_INDEX
	// created DELAYER_DEAD
	// created KV_DELAYER_CANCEL
	// created KV_DELAYER_CONTROL
}

func ExampleCheckServer() {
	fmt.Println(jetstream.CheckServer("2.12.0"))
	fmt.Println(jetstream.CheckServer("2.11.4"))
	// Output:
	// <nil>
	// cannot run: nats-server 2.11.4 cannot partition subjects; upgrade it to 2.12 or later
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
