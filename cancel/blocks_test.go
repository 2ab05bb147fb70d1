package cancel

import (
	"strconv"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/blockstore"
)

func TestExpiredBlocksAreRemoved(t *testing.T) {
	const (
		second = int64(time.Second)
		ttl    = int64(5 * time.Minute)
	)
	blocks := newBlockSet(maxBlockBytes)
	blocks.put("block.tag.lasting", heldKey{until: blockstore.Never})
	for now := second; now <= int64(time.Hour); now += second {
		blocks.sweep(now)
		blocks.put("block.tag."+strconv.FormatInt(now, 10), heldKey{until: now + ttl})
	}

	held := int64(len(blocks.held))
	if held <= ttl/second || held > (ttl+sweepInterval)/second+2 {
		t.Errorf("after an hour of one block a second, each with a TTL of five minutes, the set holds %d", held)
	}
	if blocks.held["block.tag.lasting"].until == 0 {
		t.Error("the block that has no TTL was removed")
	}
}
