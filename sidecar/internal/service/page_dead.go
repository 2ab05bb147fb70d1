package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/deadletter"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const lettersAtOnce = 25

type shownLetter struct {
	Seq     uint64    `json:"seq"`
	Time    time.Time `json:"time"`
	Subject string    `json:"subject"`
	ID      string    `json:"id"`
	Code    string    `json:"code"`
	Error   string    `json:"error"`
	Content *excerpt  `json:"content,omitempty"`
}

func (s *Service) showLetter(stored *natsjs.RawStreamMsg) shownLetter {
	l := deadletter.Unwrap(s.Names, stored.Subject, stored.Header, stored.Data)
	command, _ := header.Parse(l.Header, true, stored.Time) // what is wrong with it, the letter says
	return shownLetter{
		Seq: stored.Sequence, Time: stored.Time, Subject: problem.Clip(l.Target, 1024), ID: command.ID, Code: l.Code, Error: l.Error,
		Content: excerptOf(func(yield func(name, value string) bool) {
			for _, name := range slices.Sorted(maps.Keys(l.Header)) {
				for _, value := range l.Header[name] {
					if !yield(name, value) {
						return
					}
				}
			}
		}, l.Body),
	}
}

type lettersRequest struct {
	Subject string `json:"subject"`
	Before  uint64 `json:"before"`
}

type lettersReply struct {
	Letters []shownLetter `json:"letters"`
	More    bool          `json:"more"`
}

// letters lists the newest first.
func (s *Service) letters(ctx context.Context, _ string, r lettersRequest) (lettersReply, error) {
	reply := lettersReply{Letters: []shownLetter{}}
	pattern, err := patternOf(cmp.Or(header.Trim(r.Subject), ">"))
	if err != nil {
		return reply, err
	}
	stream, err := s.JetStream.Stream(ctx, s.Names.DeadStream())
	if err != nil {
		return reply, err
	}
	end := stream.CachedInfo().State.LastSeq + 1
	for before := min(cmp.Or(r.Before, end), end); ; {
		stored, err := lastBefore(ctx, stream, s.Names.Dead(pattern), before)
		// Only now, since such a subject may be what a letter died of.
		if stored == nil && len(reply.Letters) == 0 {
			return reply, cmp.Or(err, s.checkMeant(r.Subject))
		}
		if reply.More = stored != nil; stored == nil || len(reply.Letters) == lettersAtOnce {
			return reply, err
		}
		shown := s.showLetter(stored)
		shown.Content, before = nil, stored.Sequence
		reply.Letters = append(reply.Letters, shown)
	}
}

// lastBefore returns nil if there is none. The server finds only the next message from a sequence,
// so this steps back ever further until there is one, and then halves the gap.
func lastBefore(ctx context.Context, stream natsjs.Stream, filter string, end uint64) (last *natsjs.RawStreamMsg, _ error) {
	for start, stride := max(stream.CachedInfo().State.FirstSeq, 1), uint64(1); start < end; stride *= 2 {
		from := start + (end-start)/2
		if last == nil {
			from = end - min(stride, end-start)
		}
		switch next, err := stream.GetMsg(ctx, from, natsjs.WithGetMsgSubject(filter)); {
		case err == nil && next.Sequence < end:
			last, start = next, next.Sequence+1
		case err == nil || errors.Is(err, natsjs.ErrMsgNotFound):
			end = from
		default:
			return nil, err
		}
	}
	return last, nil
}

type letterRequest struct {
	Seq uint64 `json:"seq"`
}

func (s *Service) storedLetter(ctx context.Context, seq uint64) (natsjs.Stream, *natsjs.RawStreamMsg, error) {
	if seq == 0 {
		return nil, nil, badRequest("give a dead letter's number")
	}
	stream, err := s.JetStream.Stream(ctx, s.Names.DeadStream())
	if err != nil {
		return nil, nil, err
	}
	stored, err := stream.GetMsg(ctx, seq)
	if errors.Is(err, natsjs.ErrMsgNotFound) {
		err = &api.Error{Status: api.Missing, Code: api.NotFound, Text: fmt.Sprintf("there is no dead letter %d; it may have been retried or purged", seq)}
	}
	return stream, stored, err
}

func (s *Service) letter(ctx context.Context, _ string, r letterRequest) (shownLetter, error) {
	_, stored, err := s.storedLetter(ctx, r.Seq)
	if err != nil {
		return shownLetter{}, err
	}
	return s.showLetter(stored), nil
}

func (s *Service) discard(ctx context.Context, _ string, r letterRequest) (struct{}, error) {
	stream, _, err := s.storedLetter(ctx, r.Seq)
	if err != nil {
		return struct{}{}, err
	}
	return struct{}{}, stream.DeleteMsg(ctx, r.Seq)
}
