package e2e

import (
	"fmt"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestAKVProcessorSeesTheKeysOfMirrorsAndOfSourcedBuckets(t *testing.T) {
	hub, r := hubAndLeaf(t, asPrinted, nil)
	for origin, at := range map[string]*rig.Rig{"NEAR": r, "FAR": hub} {
		kv := rig.Must(at.JS.CreateKeyValue(r.Ctx(), natsjs.KeyValueConfig{Bucket: origin}))(t)
		rig.Must(kv.PutString(r.Ctx(), "paid.1", "yes"))(t)
		rig.Must(kv.PutString(r.Ctx(), "deleted", "yes"))(t)
		rig.Must(0, kv.Delete(r.Ctx(), "deleted"))(t)
	}
	r.Sidecar(sidecar.Config{Partitions: 1})
	from := func(name, domain, renamedTo string) *natsjs.StreamSource {
		source := &natsjs.StreamSource{Name: "KV_" + name, Domain: domain}
		if renamedTo != "" {
			source.SubjectTransforms = []natsjs.SubjectTransformConfig{
				{Source: "$KV." + name + ".>", Destination: "$KV." + renamedTo + ".>"},
			}
		}
		return source
	}
	sources := func(source *natsjs.StreamSource) []*natsjs.StreamSource { return []*natsjs.StreamSource{source} }

	for _, c := range []struct {
		config natsjs.KeyValueConfig
		want   client.State
	}{
		{natsjs.KeyValueConfig{Bucket: "MIRROR", Mirror: from("NEAR", "", "")}, client.StateDelivered},
		{natsjs.KeyValueConfig{Bucket: "RENAMED", Mirror: from("NEAR", "", "RENAMED")}, client.StateDelivered},
		{natsjs.KeyValueConfig{Bucket: "REMOTE", Mirror: from("FAR", "hub", "")}, client.StateDelivered},
		{natsjs.KeyValueConfig{Bucket: "SOURCED", Sources: sources(from("NEAR", "", ""))}, client.StateDelivered},
		{natsjs.KeyValueConfig{Bucket: "FETCHED", Sources: sources(from("FAR", "hub", ""))}, client.StateDelivered},
		// These messages keep their origin's name, so "nats kv get" does not find them.
		{natsjs.KeyValueConfig{Bucket: "FOREIGN", Sources: sources(from("NEAR", "", "NEAR"))}, client.StateFiltered},
	} {
		bucket := c.config.Bucket
		rig.Must(r.JS.CreateKeyValue(r.Ctx(), c.config))(t)
		r.Eventually(bucket+" has caught up", func() bool { return r.State("KV_"+bucket).Msgs == 2 })
		rules := fmt.Sprintf("processors:\n  - name: paid\n    kv: {bucket: %s, key: id}\n", bucket)
		rig.Must(r.Client.ApplyProcessors(r.Ctx(), "rules.yaml", rules))(t)
		r.Listen(bucket)

		for key, want := range map[string]client.State{
			"paid.1": c.want, "1": client.StateFiltered, "deleted": client.StateFiltered,
		} {
			r.Publish(bucket, "", now, "Delayer-Id:"+key)
			ended := r.Await(bucket, key, "ended", func(m client.Message) bool {
				return m.State != client.StatePending && m.State != client.StateReleasing
			})
			rig.Equal(t, "the message for "+key+" in "+bucket, ended.State, want)
		}
	}
}
