// Package checkpoint keeps a partition's bodies, and writes and reads its checkpoints, so that the log
// can be cut and memory need not hold what is not due.
//
// A checkpoint is a function of the log up to a position, so any instance that has read that far
// may write it. They are put in one order by compare-and-set on the manifest. The package decides
// nothing about a message, and after building a tracker only gives it the endings that it lacks.
//
// A Shelf belongs to its tracker's goroutine. Whatever waits for the server takes a copy, such as a
// Draft, or nothing from the Shelf at all.
package checkpoint
