package embedded

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// A server tells only its system account how it stores data, and an embedded server has no login for
// that account. So it puts the facts under these keys in its metadata, which every login can read.
const (
	syncKey      = "delayer.sync"
	temporaryKey = "delayer.temporary_store"

	syncAlways = "always"
)

// temporaryFolders are the folders that operating systems empty at a reboot, or from time to time.
var temporaryFolders = []string{
	"/tmp", "/var/tmp", "/dev/shm", "/run", "/var/run", "/var/folders",
	"/private/tmp", "/private/var/tmp", "/private/var/folders",
}

// Durability says what a server's store survives.
type Durability struct {
	// SyncInterval is how often the server syncs to disk. Zero means before each acknowledgement.
	SyncInterval time.Duration
	// Temporary is true if the store is in a temporary folder.
	Temporary bool
}

// SetSync makes a server sync its store at an interval or, if the interval is zero, before each
// acknowledgement. It also describes the store in the server's metadata, for [ReadDurability].
func SetSync(options *server.Options, interval time.Duration) {
	options.SyncAlways = interval == 0
	options.SyncInterval = interval
	options.Metadata = map[string]string{
		syncKey:      FormatSync(interval),
		temporaryKey: strconv.FormatBool(isTemporaryHere(options.StoreDir)),
	}
}

// FormatSync returns an interval as --sync takes it.
func FormatSync(interval time.Duration) string {
	if interval == 0 {
		return syncAlways
	}
	return interval.String()
}

// ReadDurability reads the metadata of a server that was set up with [SetSync]. For any other server,
// found is false.
func ReadDurability(metadata map[string]string) (d Durability, found bool) {
	d.Temporary = metadata[temporaryKey] == "true"
	if metadata[syncKey] == syncAlways {
		return d, true
	}
	interval, err := time.ParseDuration(metadata[syncKey])
	d.SyncInterval = interval
	return d, err == nil
}

// IsTemporary reports whether an absolute path, which may be another machine's, is in one of the
// usual temporary folders.
func IsTemporary(path string) bool {
	isOnWindows := strings.Contains(strings.ToLower(path), `\temp\`)
	return isOnWindows || slices.ContainsFunc(temporaryFolders, func(folder string) bool {
		return strings.HasPrefix(path+"/", folder+"/")
	})
}

// isTemporaryHere is like IsTemporary, for a path on this machine, which may be relative or a link.
func isTemporaryHere(path string) bool {
	path, _ = filepath.Abs(path)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	const separator = string(filepath.Separator)
	return IsTemporary(path) || strings.HasPrefix(path+separator, filepath.Clean(os.TempDir())+separator)
}
