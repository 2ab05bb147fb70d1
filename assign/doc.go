// Package assign shares a stream's partitions among the running instances of a program, by index, and
// moves them with nothing lost or repeated. It needs no sidecar.
//
// [Modulo] and [Sticky] say which index has which partition. A [Group] is one instance of a consumer
// group: it takes an index, and handles each of its partitions in order. The sidecar shares its own
// partitions by the same rules.
package assign
