package client

import (
	"sync"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/header"
)

// hasZoneDatabase reports whether this program can look up time zones. A minimal container image has no
// zone files, and the client does not add the 450 KB of time/tzdata to every binary.
var hasZoneDatabase = sync.OnceValue(func() bool {
	_, err := time.LoadLocation("Europe/London")
	return err == nil
})

// loadZoneToCheck is the zone loader with which the client checks a message before it publishes it. With
// no database it accepts every name, and leaves the zone to the sidecar, which always has one.
func loadZoneToCheck(name string) (*time.Location, error) {
	if !hasZoneDatabase() {
		return header.AnyZone(name)
	}
	return header.LoadZone(name)
}
