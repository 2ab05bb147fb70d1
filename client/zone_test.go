package client

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

func TestWithNoZoneDatabaseTheSidecarChecksTheZone(t *testing.T) {
	deployment, err := names.New("", "")
	if err != nil {
		t.Fatal(err)
	}
	c := &Client{names: deployment}
	// This machine does not know the zone, just as a machine with no database would not.
	const zone = "Mars/Olympus"
	options := []ScheduleOption{ID("daily"), Cron("0 9 * * *"), InZone(zone)}

	if _, _, err := c.scheduleEntry(nats.NewMsg("reports"), options); !errors.Is(err, ErrInvalid) {
		t.Fatalf("with a database, an unknown zone gave %v", err)
	}

	original := hasZoneDatabase
	hasZoneDatabase = func() bool { return false }
	defer func() { hasZoneDatabase = original }()

	entry, _, err := c.scheduleEntry(nats.NewMsg("reports"), options)
	if err != nil || entry.Header.Get(header.TimeZone) != zone {
		t.Fatalf("with no database, got %v and %v", entry, err)
	}
	if _, err := NextRuns("0 9 * * *", zone, time.Now(), 1); err == nil || !strings.Contains(err.Error(), "time/tzdata") {
		t.Fatalf("NextRuns does not name the fix: %v", err)
	}
}
