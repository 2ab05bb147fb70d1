package rig

import (
	"slices"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
)

// Fleet is where the sidecars keep their assignment, or the members of a group.
type Fleet struct {
	fleet.Store
	r *Rig
}

// Fleet takes no group for the sidecars.
func (r *Rig) Fleet(group string) Fleet {
	bucket := "DELAYER_GROUPS"
	if group == "" {
		bucket = "DELAYER_CONTROL"
	}
	return Fleet{fleet.NewStore(r.JS, provision.BucketNamed(r.JS, bucket), group), r}
}

// AwaitShares returns once nothing is moving and the instances have so many partitions, by index.
func (f Fleet) AwaitShares(shares ...int) (report assignment.Report) {
	f.r.T.Helper()
	f.r.Eventually("the partitions are shared out", func() bool {
		var err error
		report, err = f.Describe(f.r.T.Context())
		return err == nil && len(report.Moving) == 0 &&
			slices.EqualFunc(report.Instances, shares, func(in assignment.InstanceReport, share int) bool { return len(in.Partitions) == share })
	})
	return report
}

// Change returns once its moves are done.
func (f Fleet) Change(change assignment.Change) assignment.Outcome {
	f.r.T.Helper()
	return Must(f.Apply(f.r.Ctx(), change))(f.r.T)
}

// AwaitShares is that of the sidecars.
func (r *Rig) AwaitShares(shares ...int) assignment.Report {
	r.T.Helper()
	return r.Fleet("").AwaitShares(shares...)
}
