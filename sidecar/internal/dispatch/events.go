package dispatch

import (
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// Event is the result of work that a dispatcher had to wait for. Another goroutine posts it to the
// partition, whose goroutine gives it to Handle.
type Event interface{ isEvent() }

type (
	// batchPrepared says that a batch's plans are made.
	batchPrepared struct{ batch *batch }
	// barrierPassed says that every block that was stored up to brokerTime can be found.
	barrierPassed struct{ brokerTime int64 }
	// blocksConfirmed says that the server has answered about the blocks of one batch.
	blocksConfirmed struct {
		suspect *suspect
		blocked map[blockkey.Target]bool
	}
	// batchSent says what the target did with each of a batch's messages.
	batchSent struct {
		outgoing []streams.Outgoing
		batch    *batch
		settles  []model.Settle
	}
	// finalReplyCame says that a subscriber wants no further attempt at a message whose outcome is Unsure.
	finalReplyCame struct {
		subject string
		key     runKey
		reply   streams.Reply
	}
)

func (batchPrepared) isEvent()   {}
func (barrierPassed) isEvent()   {}
func (blocksConfirmed) isEvent() {}
func (batchSent) isEvent()       {}
func (finalReplyCame) isEvent()  {}

// Handle acts on an event. Call Step afterwards.
func (d *Dispatcher) Handle(event Event) {
	switch e := event.(type) {
	case batchPrepared:
		d.onPrepared(e.batch)
	case barrierPassed:
		d.checkBlocks(e.brokerTime)
	case blocksConfirmed:
		d.onBlocksConfirmed(e.suspect, e.blocked)
	case batchSent:
		d.onSent(e.batch, e.outgoing, e.settles)
	case finalReplyCame:
		d.replies.onFinalReply(e.subject, e.key, e.reply)
	}
}
