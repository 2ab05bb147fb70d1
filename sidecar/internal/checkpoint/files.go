package checkpoint

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
)

// filePrefix begins with the sequence of the manifest that the file's own is to follow. That tells
// a file that was abandoned from one that is still being written.
func filePrefix(after uint64, breaks bool) string {
	prefix := fmt.Sprintf("%d-%s-", after, strings.ToLower(rand.Text()[:6]))
	if breaks {
		return prefix + breakMark
	}
	return prefix
}

// breakMark is in the files of a checkpoint that is not built on the one before it.
const breakMark = "break-"

func followsManifest(file string) (seq uint64, isOurs bool) {
	digits, _, _ := strings.Cut(file, "-")
	seq, err := strconv.ParseUint(digits, 10, 64)
	return seq, err == nil
}
