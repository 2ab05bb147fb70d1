package remote

import (
	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
)

// Assignment returns the store that says which member of a consumer group owns which partitions. If
// group is empty, it returns the sidecars' store. Neither needs a running instance.
func (d *Deployment) Assignment(group string) (fleet.Store, error) {
	js, err := d.Conn.JetStream()
	if err != nil {
		return fleet.Store{}, err
	}
	if group == "" {
		return fleet.NewStore(js, provision.BucketNamed(js, d.Names.ControlBucket()), ""), nil
	}
	name, err := assignment.ParseGroup(group)
	if err != nil {
		return fleet.Store{}, err
	}
	return fleet.NewStore(js, provision.BucketNamed(js, d.Names.GroupsBucket()), name), nil
}
