package header

import (
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

func TestReplyDeliveryIsRefusedOnlyAtLevelOne(t *testing.T) {
	h := map[string][]string{In: {"1s"}, Delivery: {" Reply "}}
	command, refusal := Parse(h, true, time.Now())
	if refusal != nil || command.Mode != Reply {
		t.Errorf("the current level gives the mode %v and the refusal %v", command.Mode, refusal)
	}
	command, refusal = ParseAtLevel(level.One, h, true, time.Now(), NoZones)
	if refusal == nil || refusal.Code != problem.BadValue || command.Mode != Auto {
		t.Errorf("level 1 gives the mode %v and the refusal %v", command.Mode, refusal)
	}
}
