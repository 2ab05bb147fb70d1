package rig

import (
	"slices"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
)

// Fleet reads and changes the stored assignment of partitions, either to the sidecars or to the
// members of a consumer group.
type Fleet struct {
	fleet.Store
	rig *Rig
}

// Fleet returns the assignment of a consumer group, or that of the sidecars if group is empty.
func (r *Rig) Fleet(group string) Fleet {
	bucket := "DELAYER_GROUPS"
	if group == "" {
		bucket = controlBucket
	}
	store := fleet.NewStore(r.JS, provision.BucketNamed(r.JS, bucket), group)
	return Fleet{Store: store, rig: r}
}

// AwaitPartitionCounts waits until no partition is moving and each instance has the given number of
// partitions, in order of instance index. For example, AwaitPartitionCounts(3, 1) waits for two instances, of
// which the first has three partitions.
func (f Fleet) AwaitPartitionCounts(shares ...int) assignment.Report {
	f.rig.T.Helper()
	hasShare := func(instance assignment.InstanceReport, share int) bool {
		return len(instance.Partitions) == share
	}
	var report assignment.Report
	f.rig.Eventually("each instance has its share of the partitions", func() bool {
		var err error
		report, err = f.Describe(f.rig.T.Context())
		return err == nil && len(report.Moving) == 0 && slices.EqualFunc(report.Instances, shares, hasShare)
	})
	return report
}

// Change applies a change to the assignment, and waits until the partitions have moved.
func (f Fleet) Change(change assignment.Change) assignment.Outcome {
	f.rig.T.Helper()
	return Must(f.Apply(f.rig.Ctx(), change))(f.rig.T)
}

// AwaitPartitionCounts calls Fleet.AwaitPartitionCounts for the sidecars.
func (r *Rig) AwaitPartitionCounts(shares ...int) assignment.Report {
	r.T.Helper()
	return r.Fleet("").AwaitPartitionCounts(shares...)
}
