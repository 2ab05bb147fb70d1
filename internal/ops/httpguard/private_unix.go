//go:build unix

package httpguard

import (
	"io/fs"
	"os"
	"syscall"
)

// isPrivate reports whether a file belongs to this user, and is closed to all others.
func isPrivate(info fs.FileInfo) bool {
	stat, hasOwner := info.Sys().(*syscall.Stat_t)
	return hasOwner && int(stat.Uid) == os.Geteuid() && info.Mode().Perm()&0o077 == 0
}
