package builtin

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/swap/internal/expression"
)

const maxPartitionCount = 1 << 16

// partitionProcessor adds a token to the subject: the number of the partition that a key hashes to.
// It uses the same hash as partition() in the server's subject transforms.
type partitionProcessor struct {
	count int
	// position is where the token goes, counting from 1. Zero means the end.
	position int
	// key is nil if the key is the subject.
	key *expression.Program
}

func newPartition(settings conf.Value) (swap.Processor, error) {
	fields, err := settings.Fields("count", "key", "position")
	if err != nil {
		return nil, err
	}
	if !fields["count"].Given() {
		return nil, settings.Errorf("it has no count; add the number of partitions, such as count: 12")
	}
	count, err := fields["count"].Int(0, 1, maxPartitionCount)
	if err != nil {
		return nil, err
	}
	// Each token of a subject takes at least two bytes, with its dot.
	position, err := fields["position"].Int(0, 1, names.MaxTargetBytes/2)
	if err != nil {
		return nil, err
	}
	key, err := compileOptional(fields["key"], expression.Text)
	if err != nil {
		return nil, err
	}
	return &partitionProcessor{count: count, position: position, key: key}, nil
}

func (p *partitionProcessor) Process(_ context.Context, msg *swap.Message) (bool, error) {
	key, err := textOr(p.key, msg, msg.Subject)
	if err != nil {
		return false, err
	}
	tokens := strings.Split(msg.Subject, ".")
	insertAt := len(tokens)
	if p.position > 0 {
		insertAt = p.position - 1
	}
	if insertAt > len(tokens) {
		return false, fmt.Errorf("position is %d, but the subject has room only up to %d", p.position, len(tokens)+1)
	}
	partition := strconv.Itoa(names.PartitionOf(key, p.count))
	msg.Subject = strings.Join(slices.Insert(tokens, insertAt, partition), ".")
	return true, nil
}
