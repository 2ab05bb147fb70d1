package sidecar

import (
	"testing"

	"github.com/nats-delayer/delayer/internal/wait"
)

func TestAPartitionThatLeavesKeepsNothingOfTheWindow(t *testing.T) {
	for _, calledFirst := range []bool{false, true} {
		s := &session{}
		s.window.add(sharedWindow)
		d := newDispatcher(t.Context(), &partition{session: s, mail: wait.NewMailbox[func()]()}, 1)
		if _, express := d.room(); !express {
			t.Fatal("a full window had room")
		}
		if calledFirst {
			s.window.add(-sharedWindow)
		}
		if d.abandon(); !calledFirst {
			s.window.add(-sharedWindow)
		}
		if s.window.used != 0 {
			t.Errorf("%d of the window is never given back", s.window.used)
		}
	}
}
