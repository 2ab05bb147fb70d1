package assign

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/assign/fleet"
)

// GroupConfig describes a consumer group, and this instance's part in it.
type GroupConfig struct {
	// Name is the group's, in any letter case. Its durable consumers are called <name>-<partition>.
	Name string
	// Stream has the messages. Subject is a pattern of theirs with the token {partition}, such as
	// "orders.{partition}.>", and that token is a number below Partitions. All three are fixed when the
	// group first runs, and may be left out after that. The last two may also be left out if the
	// stream's subject transform has a partition().
	Stream, Subject string
	Partitions      int

	// Handle gets one partition's messages in order, one at a time, and different partitions' at once.
	// Returning nil acknowledges the message. After an error the same message comes again, and holds
	// its partition up until it is taken. The context ends if the partition is lost.
	Handle func(context.Context, *Message) error
	// OnAssigned is called before a partition's first message. After its last comes OnRevoked, which
	// the next owner waits for, or OnLost, when another instance may have it already. Each is optional.
	OnAssigned, OnRevoked, OnLost func(partition int)

	// InstanceIndexes are those whose partitions this instance handles. With none it takes a free index.
	InstanceIndexes []int
	// InstanceCount and Mapping only seed what is stored, when the group first runs. By default the
	// count follows the running instances, and the mapping is "sticky"; the other one is "modulo".
	InstanceCount int
	Mapping       string

	// Deployment names the bucket <deployment>_GROUPS, as the commands' --name does. Default "DELAYER".
	Deployment string
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Message is one message of a partition.
type Message struct {
	Subject string
	Header  nats.Header
	Data    []byte

	Partition int
	// Sequence and Time are the stream's.
	Sequence uint64
	Time     time.Time
	// Deliveries is above 1 if an instance may have handled it before, as after a crash.
	Deliveries uint64
}

// complete fills in the defaults, and checks what needs no server.
func (c *GroupConfig) complete() (err error) {
	if c.Name, err = fleet.ParseGroup(c.Name); err != nil {
		return err
	}
	if c.Mapping, err = fleet.ParseMapping(c.Mapping); err != nil {
		return err
	}
	if c.Subject, err = tidySubject(c.Subject); err != nil {
		return err
	}
	c.Stream, c.Logger = strings.TrimSpace(c.Stream), cmp.Or(c.Logger, slog.Default())
	for _, callback := range []*func(int){&c.OnAssigned, &c.OnRevoked, &c.OnLost} {
		if *callback == nil {
			*callback = func(int) {}
		}
	}
	switch {
	case c.Handle == nil:
		return errors.New("the group has no Handle; give it the function that takes a message")
	case c.Partitions < 0 || c.Partitions > fleet.MaxPartitions:
		return fmt.Errorf("partitions is %d; use 1 to %d", c.Partitions, fleet.MaxPartitions)
	}
	return nil
}
