// Package budget divides --max-bytes among a deployment's streams and buckets. It does no I/O.
//
// Each stream gets a max_bytes of its own, so that no stream can take the room that another needs in
// order to free storage. The running sidecar goes by the streams' real limits, and not by this package.
package budget

import (
	"fmt"

	"github.com/dustin/go-humanize"
)

// Share is a stream's part of a Budget, in percent.
type Share int64

// The shares add up to 100.
const (
	Log     Share = 12
	Pages   Share = 48
	Index   Share = 29
	Dead    Share = 4
	Cancel  Share = 4
	Control Share = 2
	// Groups is kept for the consumer groups' bucket, whether or not there is one.
	Groups Share = 1
)

const (
	// Min is the smallest Budget that sets limits.
	Min Budget = 16 << 20
	// Max is far above any real disk. It keeps the sums of limits, times the replicas, within an int64.
	Max Budget = 1 << 60
)

// Budget is the number of bytes that one replica of all the streams may take. Zero sets no limits.
type Budget int64

// Of returns the max_bytes of the stream that has a share. It is zero for a Budget of zero.
func (b Budget) Of(share Share) int64 {
	return int64(b) / 100 * int64(share)
}

// Check returns an error if the budget is out of range.
func (b Budget) Check() error {
	if b != 0 && (b < Min || b > Max) {
		return fmt.Errorf("max-bytes is %d bytes; use %s to %s", int64(b), Min, Max)
	}
	return nil
}

// String writes the budget for a person to read.
func (b Budget) String() string { return humanize.IBytes(uint64(b)) }
