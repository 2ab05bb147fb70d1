package peer

import (
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

var validInstanceID = regexp.MustCompile(`^[a-z0-9]{1,32}$`)

// Answers brings the result of an entry back to the request that wrote the entry. It is safe for
// concurrent use.
//
// The writing instance calls Expect, which puts a unique value, the ask, in the entry's
// Delayer-Ask header. The ask begins with that instance's ID. Every instance that applies the entry
// calls Send, so the answer arrives even if the partition changes its owner meanwhile. The first
// answer is used, and later copies, such as a standby's, are dropped.
type Answers struct {
	conn     *nats.Conn
	names    names.Deployment
	instance string
	logger   *slog.Logger

	// An ask is askPrefix followed by a number. The prefix has a random part, because an instance
	// keeps its ID when it starts again with a new Answers.
	askPrefix string
	lastAsk   atomic.Uint64

	mu sync.Mutex
	// waiting has the callback for each ask that has not been answered.
	waiting map[string]func(Answer)
}

// NewAnswers returns the Answers of one instance. It can send at once, but receives from other
// instances only through a [Listener].
func NewAnswers(conn *nats.Conn, d names.Deployment, instance string, logger *slog.Logger) *Answers {
	return &Answers{
		conn:      conn,
		names:     d,
		instance:  instance,
		logger:    logger,
		askPrefix: instance + "." + rand.Text()[:10],
		waiting:   map[string]func(Answer){},
	}
}

// Expect adds a new ask to an entry that is about to be published, and returns the ask. The
// callback is called at most once. It must not block, since it may run on a partition's goroutine.
func (a *Answers) Expect(entry *nats.Msg, onAnswer func(Answer)) string {
	ask := a.askPrefix + strconv.FormatUint(a.lastAsk.Add(1), 36)
	entry.Header.Set(header.Ask, ask)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.waiting[ask] = onAnswer
	return ask
}

// Redirect replaces an ask's callback with a channel that receives the answer. It returns nil if
// the answer has already come.
func (a *Answers) Redirect(ask string) <-chan Answer {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.waiting[ask] == nil {
		return nil
	}
	arrived := make(chan Answer, 1)
	a.waiting[ask] = func(answer Answer) { arrived <- answer }
	return arrived
}

// Forget stops waiting for an answer. It reports whether the ask was still unanswered, in which
// case its callback will never be called.
func (a *Answers) Forget(ask string) bool { return a.take(ask) != nil }

func (a *Answers) take(ask string) func(Answer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	onAnswer := a.waiting[ask]
	delete(a.waiting, ask)
	return onAnswer
}

// Send passes an answer to the instance that waits for it, which may be this instance.
func (a *Answers) Send(answer Answer) {
	instance, _, _ := strings.Cut(answer.Ask, ".")
	if instance == a.instance {
		a.deliver(answer)
		return
	}
	// Any publisher can set Delayer-Ask, and must not be able to make the sidecar publish on a
	// subject of the publisher's choice.
	if !validInstanceID.MatchString(instance) {
		return
	}
	body, err := json.Marshal(answer)
	if err == nil {
		err = a.conn.Publish(answerSubject(a.names, instance), body)
	}
	if err != nil {
		a.logger.Debug("an answer was not sent to the instance that waits for it", "to", instance, "error", err)
	}
}

// receive handles an answer from another instance.
func (a *Answers) receive(msg *nats.Msg) {
	var answer Answer
	if json.Unmarshal(msg.Data, &answer) == nil {
		a.deliver(answer)
	}
}

func (a *Answers) deliver(answer Answer) {
	if onAnswer := a.take(answer.Ask); onAnswer != nil {
		onAnswer(answer)
	}
}
