// Package trial tries a file of processors on messages without delivering them, for
// "delayer processors test".
package trial

import (
	"context"
	"log/slog"
	"time"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/remote"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/swap/builtin"
)

// OnSidecar connects to the deployment, and has a running sidecar do the dry run.
func OnSidecar(ctx context.Context, config remote.Config, request api.TestRequest) (api.TestReply, error) {
	var reply api.TestReply
	err := remote.Use(ctx, config, func(ctx context.Context, d *remote.Deployment) (err error) {
		reply, err = remote.Ask[api.TestReply](ctx, d, api.TestProcessors, "", request)
		return err
	})
	return reply, err
}

// Locally does the dry run in this process, with only the built-in kinds of processor and with no
// server. The request must have a sample.
func Locally(ctx context.Context, config remote.Config, request api.TestRequest) (api.TestReply, error) {
	deployment, err := names.New(config.Name, config.Prefix)
	if err != nil {
		return api.TestReply{}, err
	}
	builtins := builtin.All(processing.Env{Names: deployment})
	manager := swap.NewManager(&swap.Registry{}, builtins, processing.ManagerConfig{
		Prefix: deployment.Prefix,
		Logger: slog.Default(),
	})
	return manager.DryRun(ctx, request.File, processing.Sample(request.Sample), processing.DryRunOptions{
		Allowed:    func(subject string) *problem.Error { return deployment.CheckAllowed(subject, nil) },
		Now:        time.Now(),
		ShownBytes: 1 << 20,
	})
}
