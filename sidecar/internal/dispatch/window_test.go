package dispatch

import (
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
)

func TestAPartitionThatLeavesKeepsNothingOfTheWindow(t *testing.T) {
	for _, allowedFirst := range []bool{false, true} {
		window := &Window{}
		window.add(windowCredits)
		share := &windowShare{window: window, wake: wait.NewSignal()}
		if _, express := share.request(); !express {
			t.Fatal("a full window had room")
		}
		share.reserve(&reservation{made: time.Now(), credits: 5, express: true})

		if allowedFirst {
			window.add(-windowCredits)
		}
		share.close()
		if !allowedFirst {
			window.add(-windowCredits)
		}
		if window.used != 0 {
			t.Errorf("%d credits are never given back", window.used)
		}
	}
}
