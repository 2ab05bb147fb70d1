package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/deadletter"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/tracker"
)

// retryTime is how long one request works on dead letters.
const retryTime = 250 * time.Millisecond

func (s *Service) retryDead(ctx context.Context, _ string, r api.RetryDeadRequest) (reply api.BulkReply, _ error) {
	code := strings.ToLower(header.Trim(r.Code))
	if header.Trim(r.Subject) == "" && code == "" {
		return reply, badRequest(`nothing is selected; give "subject" or "code", or the subject ">" for all`)
	}
	pattern, err := patternOf(cmp.Or(header.Trim(r.Subject), ">"))
	if err := cmp.Or(err, checkCode(code)); err != nil {
		return reply, err
	}
	after, err := strconv.ParseUint(cmp.Or(r.After, "0"), 10, 63)
	if err != nil {
		return reply, badRequest(`after %s: use the "next" of the reply before`, problem.Quote(r.After))
	}
	stream, err := s.JetStream.Stream(ctx, s.Names.DeadStream())
	if err != nil {
		return reply, err
	}
	fix := deadletter.Repair{Headers: nats.Header{}, Target: r.To}
	maps.Copy(fix.Headers, r.Headers)
	r.AddTo(fix.Headers)

	// One that dies again lies past UpTo.
	reply.UpTo = cmp.Or(r.UpTo, stream.CachedInfo().State.LastSeq)
	for started := time.Now(); time.Since(started) < retryTime; {
		stored, err := stream.GetMsg(ctx, after+1, natsjs.WithGetMsgSubject(s.Names.Dead(pattern)))
		if errors.Is(err, natsjs.ErrMsgNotFound) || err == nil && stored.Sequence > reply.UpTo {
			return reply, nil
		}
		if err != nil {
			return reply, err
		}
		letter := deadletter.Unwrap(s.Names, stored.Subject, stored.Header, stored.Data)
		if after = stored.Sequence; code != "" && letter.Code != code {
			continue
		}
		reply.Matched++
		entry, err := s.entryFor(ctx, letter, fix, stored)
		if err != nil && len(reply.Problems) < api.MaxProblems {
			reply.Problems = append(reply.Problems, fmt.Sprintf("dead letter %d stays: %v", after, err))
		}
		if err != nil || r.DryRun {
			continue
		}
		if _, err := s.JetStream.PublishMsg(ctx, entry); err != nil {
			return reply, fmt.Errorf("dead letter %d stays, and those after it: %w", after, err)
		}
		if err := stream.DeleteMsg(ctx, after); err != nil {
			return reply, fmt.Errorf("dead letter %d is scheduled again, but was not removed: %w", after, err)
		}
		reply.Done++
	}
	reply.Next = strconv.FormatUint(after, 10)
	return reply, nil
}

func checkCode(code string) error {
	if code != "" && !slices.Contains(problem.Codes, code) {
		return badRequest("code %s is not a dead letter's; the nearest is %s", problem.Quote(code), problem.Nearest(problem.Clip(code, 64), problem.Codes))
	}
	return nil
}

// entryFor refuses a letter that would only die again, or would meet a pending namesake.
func (s *Service) entryFor(ctx context.Context, letter deadletter.Letter, fix deadletter.Repair, stored *natsjs.RawStreamMsg) (*nats.Msg, error) {
	msg, err := letter.Again(fix, stored.Sequence, stored.Time)
	if err != nil {
		return nil, err
	}
	command, refusal := header.Parse(msg.Header, true, s.now())
	if refusal = cmp.Or(s.Names.CheckAllowed(msg.Subject, s.Settings.AllowTargets), s.checkCaptured(msg.Subject), refusal); refusal != nil {
		return nil, refusal
	}
	if !command.Schedules() {
		return nil, errors.New("it is a cancel or a move, and not a message to schedule; purge it")
	}
	if err := fix.CheckNamesake(command.ID, func() (time.Time, error) {
		found, err := s.find(ctx, msg.Subject, command.ID)
		if len(found) == 0 || found[0].State != tracker.Pending.String() {
			return time.Time{}, err
		}
		return found[0].Due, nil
	}); err != nil {
		return nil, err
	}
	msg.Subject = s.Names.Publish(msg.Subject)
	return msg, nil
}
