package service

import (
	"context"

	"github.com/nats-delayer/delayer/internal/ops/metrics"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

// Retire is the old name of StopAccepting.
//
//go:fix inline
func (s *Service) Retire() { s.StopAccepting() }

// Survey is the old name of Monitor.FillMetrics.
//
//go:fix inline
func (s *Service) Survey(ctx context.Context, r *metrics.Reading) { s.Monitor.FillMetrics(ctx, r) }

// PageHook is set by package dashboard, which this package cannot import.
var PageHook func(ctx context.Context, s *Service, verb, target string, body []byte) ([]byte, *api.Error)

// ForPage is the old name of dashboard.Backend.Answer.
func (s *Service) ForPage(ctx context.Context, verb, target string, body []byte) ([]byte, *api.Error) {
	return PageHook(ctx, s, verb, target, body)
}

// sourceStatesOf is c.Sources.States, and also serves a caller that does not set Sources yet.
func sourceStatesOf(c Config) func(context.Context) ([]api.Source, error) {
	if c.Sources == nil {
		return c.Log.SourceStates
	}
	return c.Sources.States
}
