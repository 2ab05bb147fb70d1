package dispatch

import (
	"cmp"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/sidecar/internal/turns"
	"github.com/nats-delayer/delayer/swap"
)

// stage says how far a batch has come. A batch goes through the stages in this order.
type stage uint8

const (
	// preparing: its plans are being made. If that has to wait, another goroutine owns its contents.
	preparing stage = iota
	// awaitingWindow: it has its plans, and waits for credits in the window.
	awaitingWindow
	// passingWindow is instead of that, for a batch that gets its credits in the next step even if the window is full.
	passingWindow
	// prepared: it waits for the next barrier.
	prepared
	// atBarrier: a barrier has been written for it, and its blocks have not been checked yet.
	atBarrier
	// confirming: its barrier has passed, and the bucket is being asked about its blocks.
	confirming
	// checked: it waits for the next record.
	checked
	// proposed: it is in a record that has not been read back yet.
	proposed
	// released: the tracker has released its messages, and they are about to be published.
	released
	// sending: it is published, and waits for the target's answers.
	sending

	stageCount
)

// batch is one subject's due messages, and what the round has found out about them.
type batch struct {
	stage stage
	// number is the batch's place in the order of selection.
	number uint64
	// subject is the subject that the messages were scheduled for, or model.DeadLetterQueue.
	subject string
	// expired is set if the messages have expired or run out of retries, and will not be sent.
	expired bool
	// light is set if the batch is light traffic.
	light bool

	// These three have one element for each message, in the order of delivery. While the batch is
	// preparing, they belong to the goroutine that prepares it. All else belongs to the partition's.
	messages []model.Message
	bodies   []codec.Body
	plans    []plan

	// chain is the version of the processors that the whole round uses.
	chain *swap.Chain
	// pass is set if the batch goes through processors, and the chain has a rate limit.
	pass *turns.Pass
	// outage says which messages may have been sent although the log does not show it.
	outage *outage
	// barrierTime is the broker's time up to which the blocks were checked.
	barrierTime int64
	// reservation is the whole round's, and credits is this batch's part of it. Both are set when it is admitted.
	reservation *reservation
	credits     int
	// These are what the batch holds of the dispatcher's rooms.
	preparingSeat, sendingSeat seat
	// line is the line in which the subject stood when the batch was selected, or nil.
	line *line

	// parkedFor is set if the batch was selected in a turn of the subjects that are parked for that reason.
	parkedFor string
	// paid is what the pace has been charged for the batch.
	paid payment
	// attempt is set if a subscriber must reply to the messages.
	attempt *replyAttempt
}

// plan says what to do with one message, if the tracker still has it when the record is applied.
type plan struct {
	verdict model.Verdict
	// fault goes with the verdicts DeadLetter and Retry, and until with Defer and Wait.
	fault *model.Fault
	until int64

	// processed, if set, replaces the message's own subject, headers and body.
	processed *swap.Message
	// ticket is set if the message may have turns of rate limits.
	ticket *turns.Ticket
	// trail is set if the message passed a processor in shadow mode on its way through the others.
	trail *swap.Trail
	route streams.Route
	// unsendable says why the route is unknown or the search failed. The attempt then counts as refused.
	unsendable *model.Fault

	// The rest is set by the search for a message that may have been sent before.

	// sendBy is the time at which the stream's duplicate window stops covering the message.
	sendBy int64
	// doubt says why the message may be stored twice.
	doubt string
}

// target returns the subject on which a message is published. A processor may have changed it.
func (b *batch) target(i int) string {
	if processed := b.plans[i].processed; processed != nil {
		return processed.Subject
	}
	return b.subject
}

// shownTarget is target for a log or a reason. It leaves out what a processor may have taken from the body.
func (b *batch) shownTarget(i int) string {
	if b.target(i) == b.subject {
		return b.subject
	}
	return b.chain.ShownTarget(b.plans[i].processed, b.bodies[i].Data)
}

// shorten keeps only the first count messages. The rest stay pending, for a later round.
func (b *batch) shorten(count int) {
	b.messages = b.messages[:count]
	b.bodies = b.bodies[:min(count, len(b.bodies))] // It may not have them yet.
	b.plans = b.plans[:count]
}

// sendingCredits returns what the batch has waiting in its target. Subscribers that are to reply have a limit
// of their own.
func (b *batch) sendingCredits() int {
	if b.attempt != nil {
		return 0
	}
	return creditsFor(b.messages)
}

// splitAtNextTarget leaves the batch its first messages that share a target. It returns the rest as a
// new batch, or nil if all messages have the same target.
func (b *batch) splitAtNextTarget() *batch {
	for i := range b.messages {
		if b.target(i) == b.target(0) {
			continue
		}
		rest := *b
		rest.messages = b.messages[i:]
		rest.bodies = b.bodies[i:]
		rest.plans = b.plans[i:]
		b.shorten(i)
		b.credits = creditsFor(b.messages)
		rest.credits -= b.credits
		rest.sendingSeat = b.sendingSeat.split(sendingUsage(rest.messages))
		b.paid.cost = b.paid.cost / time.Duration(i+len(rest.messages)) * time.Duration(i)
		rest.paid.cost -= b.paid.cost
		return &rest
	}
	return nil
}

// pipeline holds a dispatcher's batches, in one queue for each stage.
type pipeline struct {
	queues [stageCount][]*batch
}

// at returns the batches at a stage, oldest first. The result is valid until the pipeline changes.
func (p *pipeline) at(s stage) []*batch { return p.queues[s] }

func (p *pipeline) count(s stage) int { return len(p.queues[s]) }

// add puts a batch that is not in the pipeline at the end of a stage's queue.
func (p *pipeline) add(b *batch, s stage) {
	b.stage = s
	p.queues[s] = append(p.queues[s], b)
}

// addInOrder is like add, for a stage whose batches are in the order of selection.
func (p *pipeline) addInOrder(b *batch, s stage) {
	b.stage = s
	i, _ := slices.BinarySearchFunc(p.queues[s], b, func(a, b *batch) int { return cmp.Compare(a.number, b.number) })
	p.queues[s] = slices.Insert(p.queues[s], i, b)
}

func (p *pipeline) remove(b *batch) {
	queue := p.queues[b.stage]
	i := slices.Index(queue, b)
	if i > 0 {
		p.queues[b.stage] = slices.Delete(queue, i, i+1)
		return
	}
	// Batches usually leave in order, and removing the first needs no copy.
	queue[i] = nil
	p.queues[b.stage] = queue[1:]
}

func (p *pipeline) move(b *batch, to stage) {
	p.remove(b)
	p.add(b, to)
}

// moveFirst moves the oldest count batches of a stage to another.
func (p *pipeline) moveFirst(count int, from, to stage) {
	for range count {
		p.move(p.queues[from][0], to)
	}
}

func (p *pipeline) moveAll(from, to stage) { p.moveFirst(p.count(from), from, to) }

// takeAll removes the batches at a stage, and returns them.
func (p *pipeline) takeAll(s stage) []*batch {
	taken := p.queues[s]
	p.queues[s] = nil
	return taken
}
