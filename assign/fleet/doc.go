// Package fleet shares partitions among running instances, for the sidecar and for consumer groups.
//
// One key of a bucket holds the plan: who has which index, which index has which partition, and how
// far each handover has come. Every change to it is a pure function (seating.go, change.go) stored by
// compare-and-set (store.go), so there is no leader. An instance (member.go) keeps a lease, and runs
// one Turn for each partition that the plan gives it.
//
// The package says who should work on a partition. What fences an instance that has not heard yet is
// its caller's business. It knows nothing of the log or the tracker.
package fleet
