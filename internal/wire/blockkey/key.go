// Package blockkey builds and reads the keys of blocks. It does no I/O.
package blockkey

import (
	"fmt"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Prefix begins the key of every block.
const Prefix = "block."

// maxKeyBytes is more than the longest ID and the longest subject take when all of them is escaped,
// and is within the server's max_control_line.
const maxKeyBytes = 3000

// CheckStorable returns an error unless a text is a key under Prefix that can be written to the
// bucket. The key need not match any message.
func CheckStorable(key string) error {
	if !strings.HasPrefix(key, Prefix) || !names.IsPattern(key) || len(key) > maxKeyBytes {
		return fmt.Errorf("key %s: use a key that begins with %q, with no space or empty token, of up to %d bytes",
			problem.Quote(key), Prefix, maxKeyBytes)
	}
	return nil
}
