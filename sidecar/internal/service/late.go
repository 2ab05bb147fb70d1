package service

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
)

// errLate refuses a request whose sender may have given up on it, and may have used its ID again since.
var errLate = &api.Error{
	Status: api.Unavailable,
	Code:   api.Busy,
	Text:   "this instance was frozen or cut off while the request waited, and changed nothing; try again",
}

// readingVerbs are those whose requests do no harm when they are late.
var readingVerbs = []string{
	api.Get, api.List, api.ListBlocks, api.Export, api.CronNext, api.Status, api.Settings,
	api.DiffProcessors, api.ShowProcessors, api.ProcessorsHistory, api.TestProcessors,
}

// TakeRequests takes users' requests until StopAccepting is called. The context limits the work on them, and
// TakeRequests returns when it ends.
func (s *Service) TakeRequests(ctx context.Context) error {
	var endpoints []peer.Endpoint
	for i := range s.routes {
		r := &s.routes[i]
		handle := func(msg *nats.Msg, late bool) {
			if late && !slices.Contains(readingVerbs, r.verb) {
				caller{runner: s.Runner, stats: r.stats, replyTo: msg.Reply, received: time.Now()}.respond(nil, errLate)
				return
			}
			s.serve(ctx, r, msg)
		}
		endpoints = append(endpoints, peer.Endpoint{Subject: r.subject, Handle: handle})
	}
	return s.queue.Run(ctx, endpoints)
}
