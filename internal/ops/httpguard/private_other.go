//go:build !unix

package httpguard

import "io/fs"

// isPrivate accepts every file. On Windows a file has no mode, and takes its folder's access rules.
func isPrivate(fs.FileInfo) bool { return true }
