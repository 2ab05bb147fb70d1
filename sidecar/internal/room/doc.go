// Package room keeps enough storage free for deliveries, which are the only thing that frees more.
//
// A delivery needs a barrier, a record and in time a checkpoint. When room runs out, the [Keeper] closes
// the log to publishers, so that what is left goes to those writes. It opens the log when there is room again.
// Two kinds of limit need two kinds of reserve:
//
//   - A stream's own max_bytes. The log is closed while the page store could not take all that the log
//     can hold. So whatever publishers store while no sidecar runs can be moved out of the log. See limits.go.
//   - The account's or the server's limit, which all streams share. The sidecar stores ballast, and purges it
//     when one of its own writes is refused. See ballast.go.
//
// The checkpoints free the storage. This package only tells them how urgent that is.
package room
