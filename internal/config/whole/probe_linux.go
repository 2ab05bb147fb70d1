package whole

import (
	"errors"

	"golang.org/x/sys/unix"
)

// probe takes a read lease on the file and gives it up at once, so that it delays no writer.
func probe(path string) Writer {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return Unknown
	}
	defer func() { _ = unix.Close(fd) }()
	if isShared(fd) {
		return Unknown
	}
	// A writer that opens the file during the lease causes a signal. The default, SIGIO, can end a
	// process, but SIGURG is ignored.
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(unix.SIGURG))
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	switch {
	case err == nil:
		// Closing is not enough, because a child that is being started has a copy of the descriptor.
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
		return Closed
	case errors.Is(err, unix.EAGAIN):
		return Open
	}
	return Unknown
}

// isShared reports whether other machines may write the file. Such file systems grant a lease while
// the file is written elsewhere, or refuse it while nothing writes.
func isShared(fd int) bool {
	var stat unix.Statfs_t
	if unix.Fstatfs(fd, &stat) != nil {
		return true
	}
	switch uint32(stat.Type) { //nolint:gosec // The types are numbers of 32 bits.
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC,
		unix.V9FS_MAGIC, unix.FUSE_SUPER_MAGIC:
		return true
	}
	return false
}
