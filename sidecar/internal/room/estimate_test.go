package room

import (
	"testing"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
)

func TestTheCapacityIsEstimatedFromWhatWasHeldWhenSharedStorageFilled(t *testing.T) {
	const mebibyte, wholeBallast = 1 << 20, 12
	var estimate capacityEstimate
	for _, step := range []struct {
		what                string
		closed              bool
		held, ballast, want int64
	}{
		{what: "an open log", held: 90, ballast: 12},
		{what: "a log that a stream's own limit has closed", closed: true, held: 5, ballast: 12},
		{what: "an open log again", held: 18, ballast: 12},
		{what: "ballast is given up", closed: true, held: 20, ballast: 3, want: 30},
		{what: "deliveries free room", closed: true, held: 8, ballast: 3, want: 30},
		{what: "the log is opened", held: 8, ballast: 12, want: 30},
		{what: "the limit was raised", held: 31, ballast: 12},
	} {
		usage := streams.Usage{Closed: step.closed, Index: streams.Fill{Bytes: step.held * mebibyte}}
		estimate.observe(&usage, step.ballast*mebibyte, step.ballast < wholeBallast)
		if estimate.bytes != step.want*mebibyte {
			t.Errorf("%s: the estimate is %d bytes, want %d MiB", step.what, estimate.bytes, step.want)
		}
	}
}
