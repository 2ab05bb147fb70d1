package builtin

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/expression"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/swap"
)

const (
	maxLookups  = 64
	maxKeyBytes = 1024
)

var (
	validBucket = regexp.MustCompile(`^[\w-]{1,200}$`)
	validKey    = regexp.MustCompile(`^[\w/=-]+(\.[\w/=-]+)*$`)
)

type kv struct {
	js        natsjs.JetStream
	bucket    string
	key, keep *expression.Program
	slots     *semaphore.Weighted
}

func newKV(env processing.Env, v conf.Value) (swap.Processor, error) {
	fields, err := v.Fields("bucket", "key", "keep")
	if err != nil {
		return nil, err
	}
	p := &kv{js: env.JetStream, slots: semaphore.NewWeighted(maxLookups)}
	if p.bucket, err = fields["bucket"].Text(); err != nil || !validBucket.MatchString(p.bucket) {
		return nil, fields["bucket"].Errorf("give the name of a bucket, of letters, digits, - and _")
	}
	if p.key, err = compile(fields["key"], expression.Text); err != nil {
		return nil, err
	}
	p.keep, err = compileGiven(fields["keep"], expression.TruthOfEntry)
	return p, err
}

// Check catches a misspelt bucket before it is applied.
func (p *kv) Check(ctx context.Context) error {
	if p.js == nil {
		return nil
	}
	_, err := p.js.Stream(ctx, "KV_"+p.bucket)
	if errors.Is(err, natsjs.ErrStreamNotFound) {
		return fmt.Errorf("there is no bucket %s; create it, as with \"nats kv add %[1]s\"", p.bucket)
	}
	return err
}

func (p *kv) Process(ctx context.Context, msg *swap.Message) (bool, error) {
	key, err := p.key.Text(msg)
	switch {
	case err != nil:
		return false, err
	case len(key) > maxKeyBytes || !validKey.MatchString(key):
		return false, fmt.Errorf("%s is not a key: one has up to %d letters, digits, dots, -, /, _ and =", problem.Quote(key), maxKeyBytes)
	case p.js == nil:
		return false, errNoServer
	}
	// From the leader: a replica may not know yet that the order was paid.
	stored, err := follow.Get(ctx, p.js, "KV_"+p.bucket, follow.Which{LastOn: "$KV." + p.bucket + "." + key})
	if err != nil {
		return false, err
	}
	h, _ := nats.DecodeHeadersMsg(stored.Headers) // none, if they cannot be read
	entry := expression.Entry{Exists: stored.Seq > 0 && !provision.IsRemoval(h), Value: string(stored.Data)}
	if p.keep == nil {
		return entry.Exists, nil
	}
	return p.keep.Truth(msg, entry)
}

func (p *kv) Slots() *semaphore.Weighted { return p.slots }
