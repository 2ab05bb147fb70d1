//go:build unix

package chaos

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	// sourceDelay is the delay of the sources that schedule.
	sourceDelay = time.Second

	// Every filter covers europe, and only a wide one covers america.
	europe  = "eu"
	america = "us"
	shards  = 8

	// maxPlacing limits the orders that wait for their acknowledgement.
	maxPlacing = 1000
	// attemptTimeout is how long a customer waits for an acknowledgement or an answer.
	attemptTimeout = 3 * time.Second
)

// lanes are the targets that the orders' source switches between. A customer cannot know in which
// lane an order is, and so cancels it in both.
var lanes = [2]string{"a", "b"}

// origin is a stream that sources read. Its subjects begin with root.
type origin struct{ stream, root string }

var (
	ordersOrigin  = origin{stream: "ORDERS", root: "orders"}
	refundsOrigin = origin{stream: "REFUNDS", root: "refunds"}
)

// unrelatedSubject returns a subject of the origin that no filter covers.
func (o origin) unrelatedSubject() string { return o.root + ".viewed" }

// cancelPlan says whether and how a customer cancels an order.
type cancelPlan string

const (
	kept cancelPlan = "kept"
	// paidBefore and paidAfter publish to the source that cancels, just before or after the order.
	// Such an order is due in an hour, so the cancel must win however late a fault makes it.
	paidBefore cancelPlan = "paid before"
	paidAfter  cancelPlan = "paid after"
	// paidWhenDue publishes to that source at about the due time, so the cancel may win or lose.
	paidWhenDue cancelPlan = "paid when due"
	// requested sends a cancel request at about the due time.
	requested cancelPlan = "requested"
)

func (p cancelPlan) mustWin() bool { return p == paidBefore || p == paidAfter }

// order is a message for a source to take, in either origin. Its JSON is the message's body, so the
// audit needs no header to tell which message it has.
type order struct {
	ID     int        `json:"id"`
	Region string     `json:"region"`
	Shard  string     `json:"shard"`
	Plan   cancelPlan `json:"plan"`
}

func (o order) body() []byte {
	body, _ := json.Marshal(o) // Strings and numbers always encode.
	return body
}

// target returns the subject that the order is delivered to in a lane.
func (o order) target(lane string) string { return "target." + lane + "." + o.Region + "." + o.Shard }

func (o order) placedIn(in origin) *nats.Msg {
	msg := rig.Msg(in.root+".placed."+o.Region+"."+o.Shard, string(o.body()))
	if in == ordersOrigin {
		msg.Header.Set("Order-Id", idText(o.ID))
	}
	if o.Plan.mustWin() {
		msg.Header.Set("Delayer-In", "1h")
	}
	return msg
}

func (o order) paidIn(lane string) *nats.Msg {
	return rig.Msg("orders.paid."+lane+"."+o.Region+"."+o.Shard, string(o.body()))
}

// shop is the publishers of the test of sources. Each customer has a goroutine, and places one order.
//
// The test's goroutine calls startRound and awaitRound in turn, then awaitCancels, and last stop.
type shop struct {
	t *testing.T
	// connections[i] prefers server i. All the customers share them.
	connections [clusterSize]natsjs.JetStream
	seed        uint64
	ctx         context.Context //nolint:containedctx // It ends the customers, who outlive their round.
	close       context.CancelFunc

	customers int
	lastID    atomic.Int64
	placed    atomic.Int64
	// placing waits for the current round's orders, and shopping for all that customers do.
	placing, shopping sync.WaitGroup

	mu sync.Mutex
	// answers has the answer to each order's cancel request. Read it only after awaitCancels.
	answers map[int]answer
}

func newShop(c *cluster, seed uint64) *shop {
	s := &shop{t: c.t, seed: seed, answers: map[int]answer{}}
	s.ctx, s.close = context.WithCancel(c.t.Context())
	for i := range clusterSize {
		s.connections[i] = rig.Must(natsjs.New(c.connect(i)))(c.t)
	}
	return s
}

func (s *shop) nextID() int { return int(s.lastID.Add(1)) }

// acknowledged returns how many orders their origin has acknowledged.
func (s *shop) acknowledged() int { return int(s.placed.Load()) }

// startRound lets customers arrive evenly over roundTime.
func (s *shop) startRound(count int) {
	first := s.customers
	s.customers += count
	s.placing.Go(func() {
		slots := make(chan struct{}, maxPlacing)
		started := time.Now()
		for i := range count {
			arrival := started.Add(roundTime * time.Duration(i) / time.Duration(count))
			if !wait.Sleep(s.ctx, time.Until(arrival)) {
				return
			}
			c := newCustomer(s, first+i)
			slots <- struct{}{}
			s.placing.Add(1)
			s.shopping.Go(func() {
				c.place()
				<-slots
				s.placing.Done()
				c.cancelLater()
			})
		}
	})
}

// awaitRound waits until the round's orders are placed. Their cancels may still be to come.
func (s *shop) awaitRound() { s.await("the orders are placed", &s.placing) }

// awaitCancels waits until every cancel is acknowledged or answered.
func (s *shop) awaitCancels() { s.await("the cancels are made", &s.shopping) }

// await waits for customers, who never give up by themselves, and ends the test after rig.Timeout.
func (s *shop) await(what string, customers *sync.WaitGroup) {
	timer := time.AfterFunc(rig.Timeout, s.close)
	customers.Wait()
	if !timer.Stop() {
		s.t.Fatalf("timed out waiting until %s", what)
	}
}

func (s *shop) stop() {
	s.close()
	s.placing.Wait()
	s.shopping.Wait()
}

// customer places an order, and may cancel it. Call place and then cancelLater, from one goroutine.
type customer struct {
	shop   *shop
	random *rand.Rand
	js     natsjs.JetStream
	order  order
}

func newCustomer(s *shop, number int) *customer {
	c := &customer{shop: s, random: rand.New(rand.NewPCG(s.seed, uint64(number)))}
	c.js = s.connections[c.random.IntN(clusterSize)]
	c.order = c.newOrder()
	if c.percent(12) {
		c.order.Plan = []cancelPlan{paidBefore, paidAfter, paidWhenDue, requested}[c.random.IntN(4)]
	}
	return c
}

func (c *customer) percent(chance int) bool { return c.random.IntN(100) < chance }

func (c *customer) newOrder() order {
	o := order{ID: c.shop.nextID(), Region: europe, Shard: strconv.Itoa(c.random.IntN(shards)), Plan: kept}
	if c.percent(25) {
		o.Region = america
	}
	return o
}

// place publishes the order, and the messages that go with it.
func (c *customer) place() {
	if c.order.Plan == paidBefore {
		c.pay()
	}
	if c.percent(10) {
		c.publishOnce(nats.NewMsg(ordersOrigin.unrelatedSubject()))
	}

	// Most messages have no Nats-Msg-Id, because the log's duplicate window would hide a second copy.
	placed := c.order.placedIn(ordersOrigin)
	if c.percent(20) {
		placed.Header.Set(natsjs.MsgIDHeader, "order-"+idText(c.order.ID))
	}
	if c.publishOnce(placed) {
		c.shop.placed.Add(1)
	}
	if c.percent(5) {
		c.refund(placed.Header.Get(natsjs.MsgIDHeader))
	}

	if c.order.Plan == paidAfter {
		c.pay()
	}
}

// refund publishes to the second origin. If msgID is not empty, it is one that a message of the first
// origin has too, and the log drops whichever of the two comes later.
func (c *customer) refund(msgID string) {
	if c.percent(50) {
		c.publishOnce(nats.NewMsg(refundsOrigin.unrelatedSubject()))
	}
	msg := c.newOrder().placedIn(refundsOrigin)
	if msgID != "" {
		msg.Header.Set(natsjs.MsgIDHeader, msgID)
	}
	c.publishOnce(msg)
}

// pay publishes the order's cancel for each lane. It is harmless to store a cancel twice, so pay tries
// until each is acknowledged.
func (c *customer) pay() {
	for _, lane := range lanes {
		msg := c.order.paidIn(lane)
		if c.percent(3) {
			msgID := "payment-" + lane + idText(c.order.ID)
			msg.Header.Set(natsjs.MsgIDHeader, msgID)
			c.refund(msgID)
		}
		for !c.publishOnce(msg) {
			if !wait.Sleep(c.shop.ctx, retryWait) {
				return
			}
		}
	}
}

// publishOnce reports whether a message was acknowledged. It sends the message again only if there was
// no responder, so the message is stored at most once.
func (c *customer) publishOnce(msg *nats.Msg) bool {
	ctx, stop := context.WithTimeout(c.shop.ctx, attemptTimeout)
	defer stop()
	attempts := int(attemptTimeout / retryWait)
	_, err := c.js.PublishMsg(ctx, msg, natsjs.WithRetryAttempts(attempts), natsjs.WithRetryWait(retryWait))
	return err == nil
}

// cancelLater makes the cancels that race the due time.
func (c *customer) cancelLater() {
	if c.order.Plan != paidWhenDue && c.order.Plan != requested {
		return
	}
	wait.Sleep(c.shop.ctx, time.Duration(c.random.Int64N(int64(2*sourceDelay))))
	if c.order.Plan == paidWhenDue {
		c.pay()
		return
	}

	result := notFound
	for _, lane := range lanes {
		inLane := c.requestCancel(lane)
		if inLane != notFound {
			result = inLane
		}
		if result == done || result == tooLate {
			break
		}
	}
	c.shop.mu.Lock()
	defer c.shop.mu.Unlock()
	c.shop.answers[c.order.ID] = result
}

// requestCancel repeats a cancel request until it is answered. An attempt that had no answer may take
// effect at any later time, so after such an attempt not_found says nothing, and the answer is unknown.
func (c *customer) requestCancel(lane string) answer {
	subject := "delayer.api." + api.Cancel + "." + c.order.target(lane)
	for attempt := 1; ; attempt++ {
		ctx, stop := context.WithTimeout(c.shop.ctx, attemptTimeout)
		reply, err := api.Call[api.Reply](ctx, c.js.Conn(), subject, api.CancelRequest{ID: idText(c.order.ID)})
		stop()
		switch {
		case err == nil && reply.Result == api.NotFound && attempt > 1:
			return unknown
		case err == nil:
			return answerOfResult[reply.Result]
		case !wait.Sleep(c.shop.ctx, retryWait):
			return unknown
		}
	}
}
