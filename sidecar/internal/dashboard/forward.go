package dashboard

import (
	"context"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar/internal/service"
)

func init() {
	service.PageHook = func(ctx context.Context, s *service.Service, verb, target string, body []byte) ([]byte, *api.Error) {
		return NewBackend(s).Answer(ctx, verb, target, body)
	}
}
