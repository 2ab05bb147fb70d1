package builtin

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/swap/internal/expression"
)

const (
	// maxLookups is how many keys one kv processor looks up at once.
	maxLookups  = 64
	maxKeyBytes = 1024
)

var (
	validBucket = regexp.MustCompile(`^[\w-]{1,200}$`)
	validKey    = regexp.MustCompile(`^[\w/=-]+(\.[\w/=-]+)*$`)
)

// kvProcessor keeps or filters a message by what a KV bucket has under a key.
type kvProcessor struct {
	// js is nil in a dry run that has no server.
	js     natsjs.JetStream
	bucket string
	key    *expression.Program
	// keep is nil if the message is kept whenever the key exists.
	keep *expression.Program
	// origin is the name of the bucket that this bucket was last found to mirror.
	origin atomic.Pointer[string]
}

func newKV(env processing.Env, settings conf.Value) (swap.Processor, error) {
	fields, err := settings.Fields("bucket", "key", "keep")
	if err != nil {
		return nil, err
	}
	bucket, err := fields["bucket"].Text()
	if err != nil || !validBucket.MatchString(bucket) {
		return nil, fields["bucket"].Errorf("give the name of a bucket, of letters, digits, - and _")
	}
	key, err := compile(fields["key"], expression.Text)
	if err != nil {
		return nil, err
	}
	keep, err := compileOptional(fields["keep"], expression.BoolWithKV)
	if err != nil {
		return nil, err
	}
	return &kvProcessor{
		js:     env.JetStream,
		bucket: bucket,
		key:    key,
		keep:   keep,
	}, nil
}

// Concurrency returns the most lookups that may be under way at once.
func (p *kvProcessor) Concurrency() int { return maxLookups }

// Check returns an error if the bucket does not exist. This catches a misspelled name before the
// file is applied.
func (p *kvProcessor) Check(ctx context.Context) error {
	if p.js == nil {
		return nil
	}
	_, err := p.js.Stream(ctx, "KV_"+p.bucket)
	if errors.Is(err, natsjs.ErrStreamNotFound) {
		return fmt.Errorf(`there is no bucket %s; create it, as with "nats kv add %[1]s"`, p.bucket)
	}
	return err
}

func (p *kvProcessor) Process(ctx context.Context, msg *swap.Message) (bool, error) {
	key, err := p.key.Text(msg)
	if err != nil {
		return false, err
	}
	if len(key) > maxKeyBytes || !validKey.MatchString(key) {
		return false, fmt.Errorf("key gave text%s that is not a valid key; use up to %d letters, digits, dots, -, /, _ and =",
			inDryRun(msg, key), maxKeyBytes)
	}
	result, err := p.lookUp(ctx, key)
	if err != nil {
		return false, err
	}
	if p.keep == nil {
		return result.Exists, nil
	}
	return p.keep.BoolWithKV(msg, result)
}

// lookUp reads a key from the stream's leader. A replica could be behind, and so not know yet that,
// say, an order has been paid.
func (p *kvProcessor) lookUp(ctx context.Context, key string) (expression.KVResult, error) {
	if p.js == nil {
		return expression.KVResult{}, errNoServer
	}
	stored, err := p.lastRevision(ctx, key)
	if err != nil {
		return expression.KVResult{}, err
	}
	headers, _ := nats.DecodeHeadersMsg(stored.Headers) // Headers that cannot be decoded count as none.
	exists := stored.Seq > 0 && !provision.IsRemoval(headers)
	return expression.KVResult{Exists: exists, Value: string(stored.Data)}, nil
}

// lastRevision returns the last message for a key. A mirror stores its keys under its origin's name, so
// the request leaves the name open. That way it is right from the moment at which a bucket is created
// again as something else.
func (p *kvProcessor) lastRevision(ctx context.Context, key string) (follow.StoredMessage, error) {
	under := func(name string) (follow.StoredMessage, error) {
		return follow.Get(ctx, p.js, "KV_"+p.bucket, follow.Query{LastOn: "$KV." + name + "." + key})
	}
	stored, err := under("*")
	if err != nil || stored.Seq == 0 {
		return stored, err
	}
	name, _, _ := strings.Cut(strings.TrimPrefix(stored.Subject, "$KV."), ".")
	isKey, err := p.keepsKeysUnder(ctx, name)
	if err != nil || isKey {
		return stored, err
	}
	// The message came from a source that does not rename its subjects, so it is none of the bucket's keys.
	return under(p.bucket)
}

// keepsKeysUnder reports whether a name is the bucket's own, or that of the bucket which it mirrors.
func (p *kvProcessor) keepsKeysUnder(ctx context.Context, name string) (bool, error) {
	if origin := p.origin.Load(); name == p.bucket || origin != nil && name == *origin {
		return true, nil
	}
	stream, err := p.js.Stream(ctx, "KV_"+p.bucket)
	if err != nil {
		return false, fmt.Errorf("reading the settings of bucket %s: %w", p.bucket, err)
	}
	if stream.CachedInfo().Config.Mirror == nil {
		return false, nil
	}
	p.origin.Store(&name)
	return true, nil
}
