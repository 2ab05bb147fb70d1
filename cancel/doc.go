// Package cancel works with delayer's cancellation bucket, the KV bucket DELAYER_CANCEL. (A
// deployment with another --name has the bucket <NAME>_CANCEL.)
//
// # Blocks and cancel records
//
// The bucket has two kinds of key that concern your programs.
//
// You write a block. While a block exists, every message that matches it is cancelled when it comes
// due. [BlockKey] returns the key that blocks one ID, and [TagBlockKey] returns the key that blocks
// a tag. Put any value under the key, and delete the key to lift the block.
//
// The sidecar writes a cancel record, which says what came of a cancel. [RecordKey] returns its key,
// and [DecodeRecord] reads its value.
//
// These functions escape IDs, tags and subjects, so that any KV client takes the key. They do no I/O.
// They and [Record] are the package's public API. To block or to cancel a message without a KV
// client, use the package client.
//
// # The sidecar's part
//
// [Bucket] is for the sidecar, and is not part of the public API. It keeps a mirror of the blocks
// in memory, writes the barrier that proves the mirror to be up to date, and writes the cancel
// records. It knows nothing about the log or the tracker.
package cancel
