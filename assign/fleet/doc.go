// Package fleet shares partitions among running instances. The sidecar and consumer groups are both
// built on it. It is for this module only: nothing in it is part of the public API, and programs
// should use package assign.
//
// One key in a KV bucket holds the fleet's plan ([assignment.Plan]). The plan says which member
// holds which instance index, which index each partition belongs to, and how far each handover has
// come. Every change to the plan is a pure function whose result is stored by compare-and-set, so
// the fleet needs no leader. In this package "index" always means an instance index.
//
// To read the code, take the files in this order:
//
//   - store.go reads and writes the plan.
//   - rebalance.go works out the indexes and each partition's next owner from the list of members.
//   - leases.go writes this instance's heartbeats, and decides which other members are dead.
//   - member.go is the loop that each instance runs: update the plan, then act on it.
//   - placement.go is the instance's work on one partition, and the steps of a handover.
//   - change.go, operate.go and http.go carry out an operator's changes.
//
// The package only decides which instance should work on a partition. An instance may hear late
// that it has lost a partition, and the caller must make that harmless. The sidecar does so with
// the fence in its log, which this package knows nothing about.
package fleet
