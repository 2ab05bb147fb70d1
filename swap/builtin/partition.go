package builtin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/expression"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/swap"
)

const maxPartitionCount = 1 << 16

// partitioner puts a key's partition into the subject, as the server's partition() would.
type partitioner struct {
	count int
	// position counts from 1, and is zero for the end.
	position int
	key      *expression.Program
}

func newPartition(v conf.Value) (swap.Processor, error) {
	fields, err := v.Fields("count", "key", "position")
	if err != nil {
		return nil, err
	}
	if !fields["count"].Given() {
		return nil, v.Errorf("it has no count; add the number of partitions, such as count: 12")
	}
	p := &partitioner{}
	var positionErr, keyErr error
	p.count, err = fields["count"].Int(0, 1, maxPartitionCount)
	p.position, positionErr = fields["position"].Int(0, 1, names.MaxTargetBytes/2)
	p.key, keyErr = compileGiven(fields["key"], expression.Text)
	return p, cmp.Or(err, positionErr, keyErr)
}

func (p *partitioner) Process(_ context.Context, msg *swap.Message) (_ bool, err error) {
	key, tokens := msg.Subject, strings.Split(msg.Subject, ".")
	if p.key != nil {
		if key, err = p.key.Text(msg); err != nil {
			return false, err
		}
	}
	at := cmp.Or(p.position, len(tokens)+1) - 1
	if at > len(tokens) {
		return false, fmt.Errorf("position is %d, but subject %s has room only up to %d", p.position, problem.Quote(msg.Subject), len(tokens)+1)
	}
	msg.Subject = strings.Join(slices.Insert(tokens, at, strconv.Itoa(names.PartitionOf(key, p.count))), ".")
	return true, nil
}
