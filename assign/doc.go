// Package assign shares the partitions of a JetStream stream among the running instances of a
// program. It needs no sidecar.
//
// Each partition belongs to an instance index, and each running instance holds an index. When
// instances start or stop, or an operator changes the number of indexes, partitions move between
// instances without a message being lost or handled twice.
//
// Most programs need only a [Group], which is one instance of a consumer group. It takes an index,
// and passes the messages of each of that index's partitions to a handler, in order.
//
// [Modulo] and [Sticky] are the two mappings from partitions to indexes. They are pure functions,
// for programs that coordinate their instances in another way. The delayer sidecar shares its own
// partitions by the same rules.
package assign
