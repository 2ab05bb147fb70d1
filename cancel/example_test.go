package cancel_test

import (
	"fmt"
	"log"

	"github.com/nats-delayer/delayer/cancel"
)

// To block a message, put any value under its key in the bucket DELAYER_CANCEL:
//
//	bucket, err := js.KeyValue(ctx, "DELAYER_CANCEL")
//	...
//	_, err = bucket.Put(ctx, key, []byte("paid"))
//
// When the message comes due, the sidecar cancels it and stores a cancel record in the same bucket.
func Example() {
	blockKey, err := cancel.BlockKey("orders.timeout", "eu/order.42")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("put:", blockKey)

	recordKey, err := cancel.RecordKey("orders.timeout", "eu/order.42")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("then watch:", recordKey)
	// Output:
	// put: block.id.eu=2Forder=2E42.orders.timeout
	// then watch: cancelled.eu=2Forder=2E42.orders.timeout
}

func ExampleTagBlockKey() {
	key, err := cancel.TagBlockKey("user.7")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(key)

	_, err = cancel.TagBlockKey("red,blue")
	fmt.Println(err)
	// Output:
	// block.tag.user=2E7
	// tag "red,blue": a comma separates tags; build one key for each tag
}

func ExampleDecodeRecord() {
	// This is the value of the key that RecordKey("orders.timeout", "order-42") returns.
	value := []byte(`{"format":1,"subject":"orders.timeout","id":"order-42","seq":18,` +
		`"result":"cancelled","by":"block","time":"2027-03-04T15:00:00.1Z"}`)

	record, err := cancel.DecodeRecord(value)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(record.ID, "was", record.Result, "by a", record.By)
	// Output: order-42 was cancelled by a block
}
