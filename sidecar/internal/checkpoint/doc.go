// Package checkpoint stores a partition's message bodies and its checkpoints. Checkpoints let the log
// be truncated, and let bodies stay on disk until they are nearly due.
//
// A checkpoint is the tracker's state at one position of the log, so any instance that has read that
// far may write it. A compare-and-set on the manifest puts the checkpoints in one order. The package
// decides nothing about a message.
//
// A checkpoint consists of these files, each of which is one or more pages in a stream:
//
//   - Segments hold the rows of a range of sequences: an index page, and pages of bodies.
//   - History pages hold the final states of messages that have ended.
//   - One page holds the holds.
//   - Pages of cancels hold the results whose cancel records are not in the bucket yet.
//   - The contents list all of the above, and have the rest of the tracker's state.
//
// The manifest names the contents. Storing it commits the checkpoint. If a page of bodies is lost,
// recover.go gets its bodies back from the log.
//
// Start reading at these types:
//
//   - [BodyStore] knows where each body is. [Load] builds it, with the tracker, from a checkpoint.
//   - [Checkpointer] writes and prunes checkpoints in the background. nextJob, in policy.go, says when.
//   - [Truncator] removes the part of the log that no checkpoint needs.
//
// A BodyStore and a Checkpointer belong to their partition's goroutine. They never wait for the
// server. Work that does wait, such as a [PendingSnapshot] or a [PageFetch], runs on
// another goroutine, and uses only copies and fields that never change.
package checkpoint
