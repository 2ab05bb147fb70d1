package dispatch

import "github.com/nats-delayer/delayer/internal/wire/model"

// Event is the result of work that a dispatcher had to wait for. Another goroutine posts it to the
// partition, whose goroutine gives it to Handle.
type Event interface{ isEvent() }

type (
	// batchPrepared says that a batch's plans are made.
	batchPrepared struct{ batch *batch }
	// barrierPassed says that the mirror has every block that was stored up to brokerTime.
	barrierPassed struct{ brokerTime int64 }
	// blocksConfirmed says that the server has answered about the blocks that the mirror was unsure of.
	blocksConfirmed struct{}
	// batchSent says what the target did with each of a batch's messages.
	batchSent struct {
		batch   *batch
		settles []model.Settle
	}
	// replyCameLate says that a subscriber has replied to a message that was settled as Unsure.
	replyCameLate struct {
		subject string
		key     runKey
	}
)

func (batchPrepared) isEvent()   {}
func (barrierPassed) isEvent()   {}
func (blocksConfirmed) isEvent() {}
func (batchSent) isEvent()       {}
func (replyCameLate) isEvent()   {}

// Handle acts on an event. Call Step afterwards.
func (d *Dispatcher) Handle(event Event) {
	switch e := event.(type) {
	case batchPrepared:
		d.batches.remove(e.batch)
		d.admit(e.batch)
	case barrierPassed:
		d.checkBlocks(e.brokerTime)
	case blocksConfirmed:
		d.batches.moveAll(atBarrier, checked)
	case batchSent:
		d.onSent(e.batch, e.settles)
	case replyCameLate:
		d.replies.onLateReply(e.subject, e.key)
	}
}
