package assign_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/assign"
)

func ExampleModulo() {
	fmt.Println(assign.Modulo(8, 3))
	// Output: [0 1 2 0 1 2 0 1]
}

// Going from four instances to five, Sticky moves only what the new instance needs.
func ExampleSticky() {
	four := assign.Modulo(64, 4)
	fmt.Println("sticky moves", moves(four, assign.Sticky(four, 5)))
	fmt.Println("modulo moves", moves(four, assign.Modulo(64, 5)))
	// Output:
	// sticky moves 12
	// modulo moves 48
}

// connectAndCreateStream creates a stream for the subjects <root>.*, with a subject transform that
// hashes each subject to one of four partitions.
func connectAndCreateStream(ctx context.Context, root string) natsjs.JetStream {
	conn, err := nats.Connect(serverURL, nats.MaxReconnects(-1))
	check(err)
	js, err := natsjs.New(conn)
	check(err)
	_ = js.DeleteStream(ctx, strings.ToUpper(root)) // An earlier test may have left it.
	_, err = js.CreateStream(ctx, natsjs.StreamConfig{
		Name:     strings.ToUpper(root),
		Subjects: []string{root + ".*"},
		SubjectTransform: &natsjs.SubjectTransformConfig{
			Source:      root + ".*",
			Destination: root + ".{{partition(4,1)}}.{{wildcard(1)}}",
		},
	})
	check(err)
	return js
}

func ExampleGroup() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	js := connectAndCreateStream(ctx, "orders")
	defer js.Conn().Close()
	for _, event := range []string{"placed", "paid", "shipped"} {
		_, err := js.Publish(ctx, "orders.customer-7", []byte(event))
		check(err)
	}

	// Each running copy of this program gets a share of the partitions.
	group, err := assign.NewGroup(js, assign.GroupConfig{
		Name:   "billing",
		Stream: "ORDERS",
		Handle: func(_ context.Context, m *assign.Message) error {
			fmt.Printf("%s %s\n", m.Subject, m.Data)
			if string(m.Data) == "shipped" {
				stop()
			}
			return nil
		},
	})
	check(err)
	check(group.Run(ctx))
	// Output:
	// orders.1.customer-7 placed
	// orders.1.customer-7 paid
	// orders.1.customer-7 shipped
}

// Two instances swap their indexes, and so their partitions, on an HTTP request.
func ExampleGroup_Handler() {
	ctx, stop := context.WithCancel(context.Background())
	js := connectAndCreateStream(ctx, "mail")
	defer js.Conn().Close()
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()

	// start runs an instance, and waits until it has its first partition. Index 0 gets partitions 0
	// and 2, and index 1 gets partitions 1 and 3.
	start := func(index int) *assign.Group {
		assigned := make(chan int, 16)
		group, err := assign.NewGroup(js, assign.GroupConfig{
			Name:            "senders",
			Stream:          "MAIL",
			InstanceIndexes: []int{index},
			InstanceCount:   2,
			Handle:          func(context.Context, *assign.Message) error { return nil },
			OnAssigned:      func(partition int) { assigned <- partition },
		})
		check(err)
		running.Go(func() { check(group.Run(ctx)) })
		for partition := range assigned {
			if partition == index {
				break
			}
		}
		return group
	}
	server := httptest.NewServer(start(0).Handler())
	defer server.Close()
	start(1)

	// curl -X POST 'http://localhost:8080/reconfigure/1?swap=true'
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/reconfigure/1?swap=true", nil)
	check(err)
	response, err := server.Client().Do(request)
	check(err)
	defer func() { _ = response.Body.Close() }()
	var moved struct {
		GivenUp []int `json:"given_up"`
		Gained  []int `json:"gained"`
	}
	check(json.NewDecoder(response.Body).Decode(&moved))
	fmt.Println(response.Status, "gave up", moved.GivenUp, "gained", moved.Gained)
	// Output: 200 OK gave up [0 2] gained [1 3]
}
