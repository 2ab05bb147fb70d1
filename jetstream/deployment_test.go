package jetstream

import (
	"errors"
	"testing"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
)

func TestAServerBefore212IsRefused(t *testing.T) {
	for version, tooOld := range map[string]bool{"1.99.0": true, "2.9.25": true, "2.11.17": true, "2.12.0-RC.1": false, "2.15.3": false, "3.0.0": false} {
		if err := CheckServer(version); errors.Is(err, provision.ErrUnusable) != tooOld || !tooOld && err != nil {
			t.Errorf("%s: %v", version, err)
		}
	}
}
