package jetstream

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/buckets"
	"github.com/nats-delayer/delayer/internal/natsx/budget"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

const (
	// defaultMaxPayload is nats-server's default max_payload.
	defaultMaxPayload = 1 << 20
	// minMaxPayload is the lowest Deployment.MaxPayload that is accepted. A lower value is far more
	// likely to be a number of KiB or MiB than the setting of a real server.
	minMaxPayload = 1 << 10
)

// CheckServer returns an error if a version of nats-server is too old for delayer, which needs 2.12
// or later. Pass the result of [nats.Conn.ConnectedServerVersion]. That is empty while the client is
// not connected, and CheckServer then returns [nats.ErrDisconnected]. A version that is not in the
// form major.minor is not known to be too old, and passes.
func CheckServer(version string) error {
	if version == "" {
		return nats.ErrDisconnected
	}
	if isOlderThan(version, 2, 12) {
		return provision.Unusable("nats-server %s cannot partition subjects; upgrade it to 2.12 or later", version)
	}
	return nil
}

// isOlderThan reports whether a server's version is known to be older than major.minor.
func isOlderThan(version string, major, minor int) bool {
	var gotMajor, gotMinor int
	if _, err := fmt.Sscanf(strings.TrimPrefix(version, "v"), "%d.%d", &gotMajor, &gotMinor); err != nil {
		return false
	}
	if gotMajor != major {
		return gotMajor < major
	}
	return gotMinor < minor
}

// Deployment has the settings that decide what a deployment's streams look like. Give the same
// values that the sidecars get. The zero value describes the streams that "delayer serve" creates
// on a single server when it is given no flags.
type Deployment struct {
	// Name is --name, which begins the name of each stream. The default is "DELAYER".
	Name string
	// Prefix is --prefix, which publishers put in front of a target subject. The default is "delay".
	Prefix string
	// Subjects is --subjects: patterns of the target subjects that messages can be scheduled for.
	// The default is ">".
	Subjects []string
	// Partitions is --partitions, from 1 to 256. The default is 16. It cannot be changed once the
	// streams exist.
	Partitions int
	// Replicas is --replicas, from 1 to 5. The default is 1, because StreamConfigs cannot see the
	// servers. Give 3 on a cluster, which is what a sidecar would choose there.
	Replicas int
	// MaxPayload is the server's max_payload in bytes, as [nats.Conn.MaxPayload] returns it. The
	// default is 1 MiB, which is also the server's. A sidecar refuses streams that were made for a
	// larger max_payload than its server has.
	MaxPayload int64
	// MaxBytes is --max-bytes: the storage that one replica of all the streams may take together, at
	// least 16 MiB. Each stream gets a share of it as its limit. The default is no limits.
	MaxBytes int64
}

// StreamConfigs returns the configs of all the streams that a sidecar needs, exactly as the sidecar
// would create them. The last two are the streams of the deployment's KV buckets. Create each of
// them with [natsjs.StreamManager.CreateStream].
//
// You may add settings such as Placement first. A sidecar checks the streams when it
// starts, and names any setting that is unsafe.
//
// StreamConfigs does no I/O. It returns an error if a field of the Deployment is invalid.
func (d Deployment) StreamConfigs() ([]natsjs.StreamConfig, error) {
	layout, err := d.Layout(private.Key{})
	if err != nil {
		return nil, err
	}
	maxPayload := cmp.Or(d.MaxPayload, defaultMaxPayload)
	if maxPayload < minMaxPayload || maxPayload > math.MaxInt32 {
		return nil, fmt.Errorf("max payload is %d; use the server's max_payload in bytes, from %d to %d",
			d.MaxPayload, minMaxPayload, math.MaxInt32)
	}

	specs := AllSpecs(layout, maxPayload)
	configs := make([]natsjs.StreamConfig, len(specs))
	for i, spec := range specs {
		configs[i] = spec.Config
	}
	return configs, nil
}

// AllSpecs describes the streams of Specs, and then those of the cancellation bucket and the control bucket.
//
// It is for the sidecar, and is not part of the public API.
func AllSpecs(layout streams.Layout, maxPayload int64) []provision.Spec {
	return append(Specs(layout, maxPayload), buckets.CancelSpec(layout), buckets.ControlSpec(layout))
}

// Layout checks the Deployment's fields, and fills in the defaults.
//
// It is for "delayer provision", and is not part of the public API.
func (d Deployment) Layout(private.Key) (streams.Layout, error) {
	deploymentNames, err := names.New(d.Name, d.Prefix)
	if err != nil {
		return streams.Layout{}, err
	}
	layout := streams.Layout{
		Names:      deploymentNames,
		Subjects:   d.Subjects,
		Partitions: d.Partitions,
		Replicas:   cmp.Or(d.Replicas, 1),
		Budget:     budget.Budget(d.MaxBytes),
	}
	if err := layout.Clean(); err != nil {
		return streams.Layout{}, err
	}
	layout.Subjects = layout.SubjectsOrAll()
	return layout, nil
}
