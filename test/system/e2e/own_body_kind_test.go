package e2e

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// With another digest, an old config file would pass for a new one after the upgrade, and undo later changes.
func TestAProgramsOwnBodyKindHasTheDigestOfTheFirstRelease(t *testing.T) {
	const (
		text           = "processors: [{name: p, body: {set: {v: 1}, compute: {w: x}}}]"
		releasedDigest = "c59180d3a267abb9dba9d8e2"
	)
	r := bare(t)
	registry := &swap.Registry{}
	rig.Must(0, registry.Register("body", func(swap.Settings) (swap.Processor, error) {
		return swap.ProcessorFunc(func(context.Context, *swap.Message) (bool, error) { return true, nil }), nil
	}))(t)
	r.Sidecar(sidecar.Config{Processors: registry})
	rig.Must(r.Client.ApplyProcessors(r.Ctx(), "", text))(t)

	control := rig.Must(r.JS.KeyValue(r.Ctx(), "DELAYER_CONTROL"))(t)
	var stored processing.Version
	rig.Must(0, json.Unmarshal(rig.Must(control.Get(r.Ctx(), "processors.1"))(t).Value(), &stored))(t)
	rig.Equal(t, "the digest", stored.Digest, releasedDigest)
}
