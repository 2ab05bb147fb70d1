package service

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
	"github.com/nats-delayer/delayer/sidecar/internal/room"
)

// errUnconfirmed means that the log has stored an entry, but no answer came in time.
var errUnconfirmed = &api.Error{
	Status: api.Unconfirmed,
	Code:   "unconfirmed",
	Text:   "the request is stored and will apply, but its result is not known yet; ask again, or see the status",
}

// duplicateError means that the log dropped an entry, because the entry at seq had the same Nats-Msg-Id.
type duplicateError struct {
	msgID string
	seq   uint64
}

func (e *duplicateError) Error() string {
	return fmt.Sprintf("the log's entry #%d had the %s %s too", e.seq, header.MsgID, problem.Quote(e.msgID))
}

// logWriter appends entries to the log, and waits for the answer of the tracker that applies each
// entry. It is safe for concurrent use.
type logWriter struct {
	js      natsjs.JetStream
	names   names.Deployment
	log     *jetstream.Log
	room    *room.Keeper
	answers *peer.Answers
	now     func() time.Time
}

// writeForTarget writes an entry on the subject that a publisher would use for the target.
func (w *logWriter) writeForTarget(ctx context.Context, target string, h nats.Header, body []byte) (peer.Answer, error) {
	return w.checkAndWrite(ctx, &nats.Msg{Subject: w.names.Publish(target), Header: h, Data: body})
}

// storeWithToken stores a cancel or a move, unless the log already has the entry with this token. It
// waits only for the acknowledgement.
func (w *logWriter) storeWithToken(ctx context.Context, target string, h nats.Header, token string) error {
	h.Set(header.Ask, api.AskFor(token))
	h.Set(header.MsgID, api.AskFor(token))
	entry := &nats.Msg{Subject: w.names.Publish(target), Header: h}
	if _, err := w.publish(ctx, entry); err != nil {
		return w.explainPublishError(ctx, entry, err)
	}
	return nil
}

// writeToPartition writes an entry that applies to all subjects of a partition, such as a cancel by tag.
func (w *logWriter) writeToPartition(ctx context.Context, partition int, h nats.Header) (peer.Answer, error) {
	return w.checkAndWrite(ctx, &nats.Msg{Subject: w.log.PartitionWideSubject(partition), Header: h})
}

// writeAdminCommand writes an admin command to a partition.
func (w *logWriter) writeAdminCommand(
	ctx context.Context, partition int, command *model.AdminCommand,
) (peer.Answer, error) {
	return w.write(ctx, &nats.Msg{
		Subject: w.log.PartitionWideSubject(partition),
		Header:  nats.Header{},
		Data:    codec.EncodeAdminCommand(command),
	})
}

// checkAndWrite parses the entry's headers first. So the caller gets an error at once, where a
// plain publish would produce a dead letter.
func (w *logWriter) checkAndWrite(ctx context.Context, entry *nats.Msg) (peer.Answer, error) {
	if _, refusal := header.Parse(entry.Header, len(entry.Data) > 0, w.now()); refusal != nil {
		return peer.Answer{}, refusal
	}
	return w.write(ctx, entry)
}

func (w *logWriter) write(ctx context.Context, entry *nats.Msg) (peer.Answer, error) {
	arrived := make(chan peer.Answer, 1)
	ask := w.answers.Expect(entry, func(answer peer.Answer) { arrived <- answer })
	if w.log.Replicated() && !w.isSchedule(entry) {
		// With this, the entry can be published again if an election leaves it in doubt.
		entry.Header.Set(header.MsgID, ask)
	}
	return w.publishAndWait(ctx, entry, arrived)
}

// publishAndWait publishes an entry that already has its Delayer-Ask header, and waits for the
// log's acknowledgement and then for the answer.
func (w *logWriter) publishAndWait(ctx context.Context, entry *nats.Msg, arrived <-chan peer.Answer) (peer.Answer, error) {
	ask := entry.Header.Get(header.Ask)
	defer w.answers.Forget(ask)

	ack, err := w.publish(ctx, entry)
	if len(arrived) > 0 {
		// An answer proves that the entry was stored, whatever happened to the acknowledgement.
		return <-arrived, nil
	}
	if err != nil {
		return peer.Answer{}, w.explainPublishError(ctx, entry, err)
	}
	// A change uses its ask as its Nats-Msg-Id. If that is a duplicate, an earlier attempt was stored,
	// and its answer will come.
	if msgID := entry.Header.Get(header.MsgID); ack.Duplicate && msgID != ask {
		return peer.Answer{}, &duplicateError{msgID: msgID, seq: ack.Sequence}
	}
	select {
	case answer := <-arrived:
		return answer, nil
	case <-ctx.Done():
		return peer.Answer{}, errUnconfirmed
	}
}

// publish stores an entry. Only a schedule is refused while the log is closed.
func (w *logWriter) publish(ctx context.Context, entry *nats.Msg) (*natsjs.PubAck, error) {
	if w.isSchedule(entry) {
		return w.js.PublishMsg(ctx, entry)
	}
	return w.room.StoreChange(ctx, entry)
}

// isSchedule reports whether an entry is neither a cancel, a move nor an admin command.
func (w *logWriter) isSchedule(entry *nats.Msg) bool {
	isForTarget := strings.HasPrefix(entry.Subject, w.names.Publish(""))
	h := entry.Header
	isChange := header.Has(h, header.Cancel) || header.Has(h, header.CancelTag) || header.Has(h, header.Move)
	return isForTarget && !isChange
}

func (w *logWriter) explainPublishError(ctx context.Context, entry *nats.Msg, err error) error {
	stream := w.names.LogStream()
	if api.IsTooLarge(err) || errors.Is(err, nats.ErrMaxPayload) {
		return problem.New(problem.TooLarge, "%s", api.TooLargeText(err, entry, w.log.SizeLimits(ctx)))
	}
	var refusal *natsjs.APIError
	switch {
	case errors.Is(err, natsjs.ErrNoStreamResponse) && w.log.IsClosed():
		return &api.Error{Status: api.Unavailable, Code: api.LogFull, Text: api.LogFullText(stream, "it is closed to publishers")}
	case !errors.As(err, &refusal):
		return fmt.Errorf("stream %s did not confirm that it stored the request: %w", stream, err)
	case api.IsFull(err):
		return &api.Error{Status: api.Unavailable, Code: api.LogFull, Text: api.LogFullText(stream, refusal.Description)}
	case refusal.Code == http.StatusBadRequest && hasBrokerHeader(entry.Header):
		return request.Invalid("stream %s refused the message: %s; remove the Nats- header that asks for it",
			stream, refusal.Description)
	}
	return fmt.Errorf("stream %s refused the request: %s", stream, refusal.Description)
}

// hasBrokerHeader reports whether one of the headers is an instruction that the server may refuse.
func hasBrokerHeader(h nats.Header) bool {
	for name := range h {
		if header.IsBrokers(name) && name != header.MsgID {
			return true
		}
	}
	return false
}

// inEachPartition calls write for all partitions at once, and adds up the answers. A failure in
// one partition does not stop the others.
func (w *logWriter) inEachPartition(write func(partition int) (peer.Answer, error)) (peer.Answer, error) {
	answers := make([]peer.Answer, w.log.Partitions())
	errs := make([]error, len(answers))
	var group sync.WaitGroup
	for partition := range answers {
		group.Go(func() { answers[partition], errs[partition] = write(partition) })
	}
	group.Wait()

	var total peer.Answer
	for _, answer := range answers {
		total.Done += answer.Done
		total.TooLate += answer.TooLate
		if total.Refusal == "" {
			total.Refusal = answer.Refusal
		}
	}
	// errUnconfirmed promises that the request will apply, which must be true of every partition.
	// So any other error takes precedence.
	var failure error
	for _, err := range errs {
		if err != nil && (failure == nil || !errors.Is(err, errUnconfirmed)) {
			failure = err
		}
	}
	return total, failure
}
