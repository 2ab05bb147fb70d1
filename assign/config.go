package assign

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/assignment"
)

// GroupConfig describes a consumer group, and this instance's part in it. Name and Handle are
// always required.
type GroupConfig struct {
	// Name is the group's name. Letter case does not matter. The group's durable consumers are
	// called <name>-<partition>.
	Name string

	// Stream is the stream to read. Subject is a pattern for its subjects in which one token is
	// {partition}, such as "orders.{partition}.>". In a message's subject, that token is a number
	// below Partitions.
	//
	// All three settings are stored when the group first runs. After that they cannot change, and
	// may be left out. Subject and Partitions may always be left out if the stream has a subject
	// transform that uses partition().
	Stream, Subject string
	Partitions      int

	// Handle is called for each message. It gets the messages of one partition in order, one at a
	// time, and is called concurrently for different partitions.
	//
	// Returning nil acknowledges the message. After an error, Handle gets the same message again,
	// and the partition waits until a call succeeds. The context ends if the partition is lost.
	Handle func(context.Context, *Message) error

	// OnAssigned is called before the first message of a partition. After the last message, either
	// OnRevoked or OnLost is called. OnRevoked means a planned move or a stop, and the next owner
	// waits until it returns. OnLost means that another instance may have the partition already.
	// All three are optional.
	OnAssigned, OnRevoked, OnLost func(partition int)

	// InstanceIndexes are the indexes whose partitions this instance handles. If there are none,
	// the instance takes any free index.
	InstanceIndexes []int

	// InstanceCount is the number of indexes. By default it follows the running instances. It is
	// used only when the group first runs; after that, "delayer assign scale" changes the count.
	InstanceCount int
	// Mapping is "sticky", the default, or "modulo": see [Sticky] and [Modulo]. Like InstanceCount,
	// it is used only when the group first runs.
	Mapping string

	// Deployment selects the KV bucket <deployment>_GROUPS, in which the instances coordinate. It
	// is the --name of the delayer commands. The default is "DELAYER".
	Deployment string
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Message is a message from one of the group's partitions.
type Message struct {
	Subject string
	Header  nats.Header
	Data    []byte

	// Partition is the number of the message's partition.
	Partition int
	// Sequence is the message's sequence in the stream.
	Sequence uint64
	// Time is when the stream stored the message.
	Time time.Time
	// Deliveries counts the attempts at this message, starting at 1. Above 1, an instance may have
	// handled the message before, for example just before a crash.
	Deliveries uint64
}

// normalize fills in the defaults, and checks the settings that can be checked without a server.
func (c *GroupConfig) normalize() error {
	var err error
	c.Name, err = assignment.ParseGroup(c.Name)
	if err != nil {
		return err
	}
	c.Mapping, err = assignment.ParseMapping(c.Mapping)
	if err != nil {
		return err
	}
	c.Subject, err = parseSubject(c.Subject)
	if err != nil {
		return err
	}
	if c.Handle == nil {
		return errors.New("the group has no Handle; set it to the function that handles a message")
	}
	if c.Partitions < 0 || c.Partitions > assignment.MaxPartitions {
		return fmt.Errorf("partitions is %d; use 1 to %d", c.Partitions, assignment.MaxPartitions)
	}

	c.Stream = strings.TrimSpace(c.Stream)
	if c.Logger == nil {
		c.Logger = slog.Default()
	}
	c.OnAssigned = orDoNothing(c.OnAssigned)
	c.OnRevoked = orDoNothing(c.OnRevoked)
	c.OnLost = orDoNothing(c.OnLost)
	return nil
}

func orDoNothing(callback func(partition int)) func(partition int) {
	if callback == nil {
		return func(int) {}
	}
	return callback
}
