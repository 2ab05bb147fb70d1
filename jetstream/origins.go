package jetstream

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/internal/wire/source"
)

const (
	// originTimeout is the usual timeout of one request for a source. A request that the login may not make is
	// never answered.
	originTimeout = 2 * time.Second
	// deniedFor is how long a request is not made again after it was denied.
	deniedFor = 30 * time.Second
	// maxOriginGets is how many messages are asked for at once.
	maxOriginGets = 32
)

// Origins reads the users' streams that feed the log. It is safe for concurrent use.
//
// It is for the sidecar, and is not part of the public API.
type Origins struct {
	log *Log

	mu sync.Mutex
	// avoided has the time until which each API endpoint is not used, because it has failed.
	avoided map[string]time.Time
}

// NewOrigins returns the reader of a log's origins. It is for the sidecar, and is not part of the public API.
func NewOrigins(_ private.Key, log *Log) *Origins {
	return &Origins{log: log, avoided: map[string]time.Time{}}
}

// State returns the state of an origin. The error may match natsjs.ErrStreamNotFound or streams.ErrDenied.
func (o *Origins) State(ctx context.Context, stream string) (streams.Origin, error) {
	info, err := o.info(ctx, stream)
	if err != nil {
		return streams.Origin{}, err
	}
	config, state := &info.Config, &info.State
	origin := streams.Origin{
		Identity:    identityOf(info.Created),
		Created:     info.Created.UnixNano(),
		Server:      onlyServer(info),
		Subjects:    config.Subjects,
		BeginsAfter: max(config.FirstSeq, 1) - 1,
		FirstSeq:    max(state.FirstSeq, 1),
		LastSeq:     state.LastSeq,
		FirstTime:   unixNano(state.FirstTime),
		LastTime:    unixNano(state.LastTime),
		HasHoles:    state.NumDeleted > 0,
		Compacts:    config.MaxMsgsPerSubject > 0 || config.AllowRollup || config.AllowMsgTTL,
	}
	if config.SubjectTransform != nil || config.Mirror != nil || len(config.Sources) > 0 {
		origin.Subjects = []string{">"}
	}
	return origin, nil
}

func (o *Origins) info(ctx context.Context, stream string) (info *natsjs.StreamInfo, err error) {
	err = o.request(ctx, "STREAM.INFO."+stream, follow.Query{}, func(ctx context.Context) error {
		info, err = follow.Info(ctx, o.log.js, stream)
		return err
	})
	return info, err
}

// identityOf returns the identity that the server puts in its copies of a stream's messages. That is the
// first 8 bytes of a hash of the stream's time of creation, each as a digit of base 62.
func identityOf(created time.Time) string {
	const digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	hash := sha256.Sum256([]byte(created.UTC().Format(time.RFC3339Nano)))
	var identity strings.Builder
	for _, b := range hash[:8] {
		identity.WriteByte(digits[int(b)%len(digits)])
	}
	return identity.String()
}

// Find returns the message of an origin that a query selects. The error may match streams.ErrDenied.
func (o *Origins) Find(ctx context.Context, stream string, query follow.Query) (streams.OriginMessage, error) {
	var stored follow.StoredMessage
	err := o.request(ctx, "STREAM.MSG.GET."+stream, query, func(ctx context.Context) (err error) {
		stored, err = follow.Get(ctx, o.log.js, stream, query)
		return err
	})
	if stored.Seq == 0 {
		return streams.OriginMessage{}, err
	}
	return streams.OriginMessage{
		Seq:         stored.Seq,
		Time:        stored.Time.UnixNano(),
		Subject:     stored.Subject,
		Header:      decodeHeaders(stored.Headers),
		Data:        stored.Data,
		HeaderBytes: len(stored.Headers),
	}, nil
}

// Get returns an origin's messages with the given sequences, in the same order.
func (o *Origins) Get(ctx context.Context, stream string, seqs []uint64) ([]streams.OriginMessage, error) {
	messages := make([]streams.OriginMessage, len(seqs))
	gets, ctx := errgroup.WithContext(ctx)
	gets.SetLimit(maxOriginGets)
	for i, seq := range seqs {
		gets.Go(func() (err error) {
			messages[i], err = o.Find(ctx, stream, follow.Query{Seq: seq})
			return err
		})
	}
	return messages, gets.Wait()
}

// request makes a request to an endpoint of the JetStream API, unless the login was just denied that endpoint.
// query is the zero value unless the request is for a message.
func (o *Origins) request(
	ctx context.Context, endpoint string, query follow.Query, send func(context.Context) error,
) error {
	if o.isAvoided(endpoint) {
		return deniedError(o.log.js, endpoint)
	}
	ctx, stop := wait.Timeout(ctx, fmt.Sprint(endpoint, query), originTimeout)
	defer stop()
	errorBefore := o.log.js.Conn().LastError()
	err := send(ctx)
	if errors.Is(err, context.DeadlineExceeded) && wasDenied(o.log.js, endpoint, errorBefore) {
		o.avoid(endpoint, deniedFor)
		return deniedError(o.log.js, endpoint)
	}
	return err
}

func (o *Origins) isAvoided(endpoint string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return time.Now().Before(o.avoided[endpoint])
}

func (o *Origins) avoid(endpoint string, howLong time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.avoided[endpoint] = time.Now().Add(howLong)
}

// wasDenied reports whether the server has sent an error since the given one, about permission for an endpoint
// of the JetStream API.
func wasDenied(js natsjs.JetStream, endpoint string, errorBefore error) bool {
	err := js.Conn().LastError()
	if err == nil || errors.Is(err, errorBefore) {
		return false
	}
	subject, isDenial := deniedSubject(err)
	return isDenial && strings.HasSuffix(subject, "."+endpoint)
}

func deniedError(js natsjs.JetStream, endpoint string) error {
	return fmt.Errorf("%w; let its login publish to %s%s", streams.ErrDenied, provision.APIPrefix(js), endpoint)
}

// Check returns an error that matches provision.ErrUnusable if a source cannot work.
func (o *Origins) Check(ctx context.Context, src source.Source) error {
	if version := o.log.js.Conn().ConnectedServerVersion(); isOlderThan(version, 2, 15) {
		return unusableSource(src, "nats-server %s does not tell a stream from an earlier one with its name, and "+
			"forgets how far it has copied; upgrade it to 2.15 or later", version)
	}
	info, err := o.info(ctx, src.Stream)
	if errors.Is(err, natsjs.ErrStreamNotFound) {
		return unusableSource(src, "there is no stream %s; create it first, or check its name and its letter case",
			src.Stream)
	}
	if err != nil {
		return err
	}

	origin := &info.Config
	if origin.Retention != natsjs.LimitsPolicy {
		return unusableSource(src, "reading a stream with %s retention would take messages out of it; "+
			"use one with limits retention", origin.Retention)
	}
	if int(origin.MaxMsgSize) > o.log.maxMessageBytes {
		return unusableSource(src, "the stream's max_msg_size is %d, and the log's %d; "+
			"lower the stream's, or leave it unlimited", origin.MaxMsgSize, o.log.maxMessageBytes)
	}
	if !provision.CanHold(origin, src.Filter) {
		return unusableSource(src, "the filter matches nothing that the stream captures, which is %v; correct it",
			origin.Subjects)
	}

	// If the origin also stores the deliveries, its transform must not lead them back into the
	// filter.
	capturesTargets := slices.ContainsFunc(origin.Subjects, func(captured string) bool {
		return names.Overlap(captured, src.Targets())
	})
	if transform := origin.SubjectTransform; transform != nil && capturesTargets {
		if err := src.CheckTransform(transform.Source, transform.Destination); err != nil {
			return unusableSource(src, "%v", err)
		}
	}
	return nil
}

func unusableSource(src source.Source, format string, args ...any) error {
	return provision.Unusable("source %s: %s", problem.Quote(src.String()), fmt.Sprintf(format, args...))
}
