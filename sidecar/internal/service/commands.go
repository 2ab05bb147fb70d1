package service

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/deadstore"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
)

// Commands handles the requests that change messages. It turns each request into entries in the
// log. The tracker decides what an entry does, and Commands turns the tracker's answer into the
// reply. It has no state of its own, and each request calls it on its own goroutine.
//
// Schedules are in schedule.go, cancels in cancel.go, and changes to many messages at once in bulk.go.
type Commands struct {
	names       names.Deployment
	log         *jetstream.Log
	writer      *logWriter
	tokens      *tokenAnswers
	queries     *Queries
	peers       *peer.Client
	validate    *validator
	deadLetters deadstore.Config
	retries     deadstore.Scheduler
	now         func() time.Time
}

// Move gives a pending message a new due time.
func (c *Commands) Move(ctx context.Context, target string, r api.MoveRequest) (api.Reply, error) {
	h := nats.Header{}
	r.AddTo(h)
	h.Set(header.Move, r.ID)
	answer, err := c.change(ctx, target, h, r.Attempt)
	if err != nil {
		return api.Reply{}, err
	}
	if r.Step == api.StepCheck {
		return api.Reply{Result: api.Checked}, nil
	}
	reply := replyFor(answer, api.Moved)
	if reply.Result == api.Moved {
		reply.Due = answer.Message.Due
	}
	return reply, nil
}

// change does one step of a cancel or a move on a target. After a check, the answer is empty.
func (c *Commands) change(ctx context.Context, target string, h nats.Header, attempt api.Attempt) (peer.Answer, error) {
	if err := c.validate.checkCaptured(target); err != nil {
		return peer.Answer{}, err
	}
	if attempt == (api.Attempt{}) {
		return c.writer.writeForTarget(ctx, target, h, nil)
	}
	if !api.IsToken(attempt.Token) {
		return peer.Answer{}, request.Invalid("token %s: use 16 to 64 random letters, digits, - and _",
			problem.Quote(attempt.Token))
	}
	if _, refusal := header.Parse(h, false, c.now()); refusal != nil {
		return peer.Answer{}, refusal
	}
	switch attempt.Step {
	case "":
		if err := c.writer.storeWithToken(ctx, target, h, attempt.Token); err != nil {
			return peer.Answer{}, err
		}
		return c.tokens.await(ctx, target, attempt.Token)
	case api.StepResult:
		return c.tokens.await(ctx, target, attempt.Token)
	case api.StepCheck:
		return peer.Answer{}, nil
	}
	return peer.Answer{}, request.Invalid("step %s: use %s or %s, or leave it out",
		problem.Quote(attempt.Step), api.StepCheck, api.StepResult)
}

// replyFor converts a tracker's answer to a result. The argument success is the result to give if
// the change was made.
func replyFor(answer peer.Answer, success string) api.Reply {
	switch {
	case answer.TooLate > 0:
		return api.Reply{Result: api.TooLate}
	case answer.Done > 0:
		return api.Reply{Result: success}
	}
	return api.Reply{Result: api.NotFound, State: answer.Message.State}
}

// Pause holds back the messages of the subjects that match a pattern.
func (c *Commands) Pause(ctx context.Context, _ string, r api.PauseRequest) (api.PauseReply, error) {
	if err := c.validate.checkNotMistyped(r.Subject); err != nil {
		return api.PauseReply{}, err
	}
	if _, err := c.writePause(ctx, model.PauseSubjects, r.Subject); err != nil {
		return api.PauseReply{}, err
	}
	return c.pauseReply(ctx, "paused")
}

// Resume ends the pause of a pattern.
func (c *Commands) Resume(ctx context.Context, _ string, r api.PauseRequest) (api.PauseReply, error) {
	answer, err := c.writePause(ctx, model.ResumeSubjects, r.Subject)
	if err != nil {
		return api.PauseReply{}, err
	}
	return c.pauseReply(ctx, replyFor(answer, "resumed").Result)
}

// writePause writes a pause or a resume to every partition. It goes through the log so that each
// release is either before it or after it, on every instance alike.
func (c *Commands) writePause(ctx context.Context, kind model.AdminKind, subject string) (peer.Answer, error) {
	pattern, err := ParsePattern(subject)
	if err != nil {
		return peer.Answer{}, err
	}
	answer, err := c.writer.inEachPartition(func(partition int) (peer.Answer, error) {
		return c.writer.writeAdminCommand(ctx, partition, &model.AdminCommand{Kind: kind, Pattern: pattern})
	})
	if err != nil {
		return peer.Answer{}, err
	}
	if answer.Refusal != "" {
		return peer.Answer{}, problem.New(problem.Conflict, "%s", answer.Refusal)
	}
	return answer, nil
}

// pauseReply builds the reply to a pause or a resume, which lists everything that is now paused.
func (c *Commands) pauseReply(ctx context.Context, result string) (api.PauseReply, error) {
	reports, err := c.peers.QueryAll(ctx, peer.Query{Pauses: true})
	if err != nil {
		return api.PauseReply{}, fmt.Errorf("the change was applied, but the list of pauses could not be read: %w", err)
	}
	var byPartition [][]peer.Pause
	for _, report := range reports {
		byPartition = append(byPartition, report.Pauses)
	}
	return api.PauseReply{Result: result, Paused: mergePauses(byPartition)}, nil
}

// mergePauses combines the partitions' pauses into one list, oldest first. A pause that some
// partitions lack is marked as partial.
func mergePauses(byPartition [][]peer.Pause) []api.Paused {
	all := slices.Concat(byPartition...)
	slices.SortFunc(all, func(a, b peer.Pause) int { return cmp.Compare(a.Since, b.Since) })
	merged := []api.Paused{}
	partitionsWith := map[string]int{}
	for _, pause := range all {
		if partitionsWith[pause.Pattern] == 0 {
			merged = append(merged, api.Paused{Subject: pause.Pattern, Since: utc(pause.Since)})
		}
		partitionsWith[pause.Pattern]++
	}
	for i := range merged {
		merged[i].Partial = partitionsWith[merged[i].Subject] < len(byPartition)
	}
	return merged
}
