package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"testing"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/natsx/buckets"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/swap/builtin"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestAVersionThatAReleasedBinaryStoresTooLateIsIgnored(t *testing.T) {
	t.Parallel()
	for _, timely := range []uint64{0, 2} {
		t.Run(fmt.Sprintf("after %d versions", timely), func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, nil)
			deployment := rig.Must(names.New("", ""))(t)
			control := buckets.ControlConfig(streams.Layout{Names: deployment, Replicas: 1})
			bucket := rig.Must(provision.OpenBucket(r.Ctx(), r.JS, control))(t)
			fileOf := func(number uint64) *conf.File {
				return rig.Must(conf.Parse("", fmt.Sprintf("processors: [{name: p%d, filter: 'true'}]", number)))(t)
			}
			storeAsReleased := func(number uint64) (revision uint64) {
				file := fileOf(number)
				version := processing.Version{Format: 1, Number: number, Text: file.Text, Digest: conf.Identity{}.Digest(file)}
				msg := bucket.PutMsg(fmt.Sprint("processors.", number), rig.Must(json.Marshal(version))(t), 0)
				return rig.Must(r.JS.PublishMsg(r.Ctx(), msg))(t).Sequence
			}
			var boundary uint64
			for number := range timely {
				boundary = storeAsReleased(number + 1)
			}
			storeAsReleased(timely + 1)
			storeAsReleased(timely + 2)

			store := swap.NewVersionStore(r.JS, bucket, conf.Identity{})
			manager := swap.NewManager(&swap.Registry{}, builtin.All(processing.Env{Names: deployment}),
				processing.ManagerConfig{Prefix: deployment.Prefix, Logger: slog.New(slog.DiscardHandler), OnChange: func() {}})
			ctx, stop := context.WithCancel(t.Context())
			stopped := make(chan error)
			go func() { stopped <- manager.Run(ctx, store) }()
			defer func() {
				stop()
				rig.Must(0, <-stopped)(t)
				manager.Close()
			}()
			awaitVersion := func(number uint64) {
				r.Eventually(fmt.Sprint("version ", number), func() bool {
					report := manager.Report()
					return report.Version == number && report.Error == ""
				})
			}
			awaitVersion(timely + 2)

			store.IgnoreFormat1After(boundary)
			awaitVersion(timely)
			rig.Equal(t, "the number that Get finds", rig.Must(store.Get(r.Ctx(), timely+1))(t).Number, 0)

			_, added, err := store.Add(r.Ctx(), fileOf(9), "apply", nil)
			rig.Equal(t, "the error", err, nil)
			rig.Equal(t, "the format", added.Format, 2)
			awaitVersion(timely + 3)
			rig.Equal(t, "the version before", rig.Must(store.Before(r.Ctx(), timely+3))(t).Number, timely)
		})
	}
}
