package cancel

import (
	"math"
	"strconv"
	"testing"
	"time"
)

func TestBlocksThatHaveExpiredAreLetGo(t *testing.T) {
	const second, ttl = int64(time.Second), int64(5 * time.Minute)
	b := newBlocks()
	b.put("lasting", math.MaxInt64, 0)
	for now := second; now <= int64(time.Hour); now += second {
		b.put(strconv.FormatInt(now, 10), now+ttl, now)
	}
	if held := int64(len(b.expiry)); held <= ttl/second || held > (ttl+sweepInterval)/second+2 || b.expiry["lasting"] == 0 {
		t.Fatalf("after an hour of one a second, each for five minutes, it holds %d", held)
	}
}
