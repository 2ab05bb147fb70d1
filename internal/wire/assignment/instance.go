package assignment

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/level"
)

// Heartbeat is the value that an instance writes to its own key twice a second, to renew its lease.
type Heartbeat struct {
	Format  int    `json:"format"`
	ID      string `json:"id"`
	Host    string `json:"host"`
	Version string `json:"version"`
	// Level is the format level that a sidecar writes. It is zero for level 1, and in a consumer group.
	Level level.Level `json:"level,omitempty"`
	// Settings is the digest of those of a sidecar's flags that decide outcomes.
	Settings string `json:"settings,omitempty"`
	// Processors is the version of the processors that a sidecar runs. If that is not the newest
	// version, ProcessorError says why.
	Processors     uint64 `json:"processors,omitempty"`
	ProcessorError string `json:"processor_error,omitempty"`
	// Config is the digest of the processors in a sidecar's config file, if it has any.
	Config string `json:"config,omitempty"`
	// Connection is zero unless the others may look for this sidecar, and end its lease if it is dead.
	Connection Connection `json:"connection,omitzero"`
	// Queue is the generation of a sidecar's queue group. It has left the groups of all earlier generations.
	Queue uint64 `json:"queue,omitempty"`

	// StoredAt is the broker's time of a heartbeat that was read from the bucket, in nanoseconds, and Revision
	// is its sequence there.
	StoredAt int64  `json:"-"`
	Revision uint64 `json:"-"`
}

// Wait says why a sidecar does not join the others yet.
type Wait struct {
	// For lists the live instances of format level 1.
	For []Heartbeat
	// AllLeaving is set if all of those are stopping, and so take no more requests.
	AllLeaving bool
}

// NewID returns a random instance ID. An instance gets a new ID each time it starts.
func NewID() string {
	return strings.ToLower(rand.Text()[:10])
}

// Hostname returns $HOSTNAME, which container runtimes set, or else the system's host name. It
// returns "" if neither is known.
func Hostname() string {
	if name := strings.TrimSpace(os.Getenv("HOSTNAME")); name != "" {
		return name
	}
	name, _ := os.Hostname() // A caller that needs a name refuses the empty string.
	return name
}

// Seed holds the settings from which a fleet's first instance creates the plan.
type Seed struct {
	Partitions int
	// Count is 0 if the count should follow the running instances.
	Count int
	// Mapping is "" for the default, which is StickyMapping.
	Mapping string

	// Group, Stream and Subject are set only for a consumer group.
	Group   string
	Stream  string
	Subject string
}

// CheckMatches returns an error if a consumer group's stored plan has another stream, subject or
// number of partitions than the seed.
func (s Seed) CheckMatches(plan *Plan) error {
	if plan.Stream == s.Stream && plan.Subject == s.Subject && len(plan.Slots) == s.Partitions {
		return nil
	}
	return fmt.Errorf("the group reads %d partitions of %s on stream %s, not %d of %s on %s; "+
		"use the group's settings, or name another group",
		len(plan.Slots), plan.Subject, plan.Stream, s.Partitions, s.Subject, s.Stream)
}

// MemberConfig describes an instance that joins a fleet. It is declared here because assign/fleet
// can be imported from outside the module, where a struct with exported fields would be public API.
type MemberConfig struct {
	Seed Seed
	// RequestedIndexes are the indexes that the instance asks for, in ascending order. If there
	// are none, the instance takes any free index.
	RequestedIndexes []int
	Logger           *slog.Logger

	// Heartbeat returns the contents of the next heartbeat. The ID must be the same each time.
	Heartbeat func() Heartbeat
	// OnSteady is called each time the instance has come to work on all of its share of the
	// partitions, and on no others.
	OnSteady func(partitions []int)
	// OnLive, if set, is called with the live members whenever they may have changed. It is called before
	// the instance is granted any partition as a result. If it reports again, it is called at the next
	// heartbeat even if nothing has changed. No partition is granted while it fails.
	OnLive func(ctx context.Context, live []Heartbeat) (again bool, _ error)

	// Unfenced says that only the lease keeps two instances from working on one partition. The
	// work is then stopped as soon as the lease may have run out. Consumer groups set it. The
	// sidecar does not, because its log refuses the records of a former owner.
	Unfenced bool
}
