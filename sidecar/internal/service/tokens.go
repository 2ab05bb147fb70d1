package service

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
)

const (
	// A generation of tokens is closed at this size or this age, and forgotten when the next one is.
	tokensPerGeneration = 1 << 15
	generationAge       = 30 * time.Second
	// maxAsksPerToken limits the requests that wait for one answer. The oldest is dropped first.
	maxAsksPerToken = 8
)

// tokenAnswers brings the answer to an entry that has a token (see [api.Attempt]) to the request
// that asks for it. It is safe for concurrent use.
//
// The writer of such an entry may be a client, so the entry names no instance to send the answer
// to. Instead, each instance that applies the entry keeps the answer for a while. The instance that
// gets the request tells all the others that it wants the answer, which may be before or after they
// have applied the entry.
type tokenAnswers struct {
	conn    *nats.Conn
	subject string
	answers *peer.Answers

	mu       sync.Mutex
	current  map[string]*tokenState
	previous map[string]*tokenState
	// opened is when the current generation began.
	opened time.Time
}

// tokenState has the answer for a token, or else the asks of the requests that wait for it.
type tokenState struct {
	answer *peer.Answer
	asks   []string
}

// wantedAnswer asks all instances to send a token's answer under an ask.
type wantedAnswer struct {
	Token string `json:"token"`
	Ask   string `json:"ask"`
}

func newTokenAnswers(conn *nats.Conn, d names.Deployment, answers *peer.Answers) *tokenAnswers {
	return &tokenAnswers{conn: conn, subject: d.Inner("answer", "from", "any"), answers: answers}
}

// listen subscribes to what the other instances want.
func (t *tokenAnswers) listen() (*nats.Subscription, error) {
	return t.conn.Subscribe(t.subject, func(msg *nats.Msg) {
		var wanted wantedAnswer
		if json.Unmarshal(msg.Data, &wanted) == nil && api.IsToken(wanted.Token) {
			t.want(wanted)
		}
	})
}

// await returns what a token's entry did on a target, or errUnconfirmed if the context ends first.
func (t *tokenAnswers) await(ctx context.Context, target, token string) (peer.Answer, error) {
	arrived := make(chan peer.Answer, 1)
	ask := t.answers.Expect(nats.NewMsg(""), func(answer peer.Answer) { arrived <- answer })
	defer t.answers.Forget(ask)

	wanted := wantedAnswer{Token: token, Ask: ask}
	t.want(wanted)
	if len(arrived) == 0 {
		body, _ := json.Marshal(wanted)     // Strings always encode.
		_ = t.conn.Publish(t.subject, body) // If this fails, no answer comes.
	}
	select {
	case answer := <-arrived:
		// Permission to ask is given by subject, and an entry for another subject did nothing on this one.
		if subject := answer.Message.Subject; subject != "" && subject != target {
			return peer.Answer{}, nil
		}
		return answer, nil
	case <-ctx.Done():
		return peer.Answer{}, errUnconfirmed
	}
}

// want sends an answer now if this instance has it, and otherwise when it is put.
func (t *tokenAnswers) want(wanted wantedAnswer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := t.stateOf(wanted.Token)
	switch {
	case state.answer != nil:
		t.send(*state.answer, wanted.Ask)
	case !slices.Contains(state.asks, wanted.Ask):
		dropped := max(0, len(state.asks)+1-maxAsksPerToken)
		state.asks = append(state.asks[dropped:], wanted.Ask)
	}
}

// put keeps a token's first answer, and sends it to the requests that wait. It does not block.
func (t *tokenAnswers) put(token string, answer peer.Answer) {
	// The reply to a cancel or a move needs no more of the message than this.
	answer.Message = api.Message{Subject: answer.Message.Subject, State: answer.Message.State, Due: answer.Message.Due}
	t.mu.Lock()
	defer t.mu.Unlock()
	state := t.stateOf(token)
	if state.answer != nil {
		return
	}
	state.answer = &answer
	for _, ask := range state.asks {
		t.send(answer, ask)
	}
	state.asks = nil
}

func (t *tokenAnswers) send(answer peer.Answer, ask string) {
	answer.Ask = ask
	t.answers.Send(answer)
}

// stateOf finds or adds a token. The caller holds the lock.
func (t *tokenAnswers) stateOf(token string) *tokenState {
	if state := t.current[token]; state != nil {
		return state
	}
	if state := t.previous[token]; state != nil {
		return state
	}
	if len(t.current) >= tokensPerGeneration || time.Since(t.opened) >= generationAge {
		t.previous = t.current
		t.current = map[string]*tokenState{}
		t.opened = time.Now()
	}
	state := &tokenState{}
	t.current[token] = state
	return state
}
