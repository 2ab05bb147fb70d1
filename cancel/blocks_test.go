package cancel

import (
	"strconv"
	"testing"
	"time"
)

func TestExpiredBlocksAreRemoved(t *testing.T) {
	const (
		second = int64(time.Second)
		ttl    = int64(5 * time.Minute)
	)
	blocks := newBlockSet()
	blocks.put("lasting", neverExpires, 0)
	for now := second; now <= int64(time.Hour); now += second {
		blocks.put(strconv.FormatInt(now, 10), now+ttl, now)
	}

	held := int64(len(blocks.expiry))
	if held <= ttl/second || held > (ttl+sweepInterval)/second+2 {
		t.Errorf("after an hour of one block a second, each with a TTL of five minutes, the set holds %d", held)
	}
	if blocks.expiry["lasting"] == 0 {
		t.Error("the block that has no TTL was removed")
	}
}
