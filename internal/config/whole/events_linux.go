package whole

import (
	"bytes"
	"encoding/binary"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	fileEvents   = unix.IN_MODIFY | unix.IN_CLOSE_WRITE
	folderEvents = fileEvents | unix.IN_CREATE | unix.IN_MOVED_TO | unix.IN_EXCL_UNLINK
)

// events follows a file with inotify. It needs no goroutine, because the kernel queues the events
// between two calls of writer. The zero value is ready to use.
//
// It watches the file's folder, to see a new file from its first write. It also watches the file
// itself, because a file that is mounted into a container is written through another folder.
type events struct {
	started bool
	fd      int
	// target is the path with its links resolved. file and folder are the watches, or -1.
	target       string
	file, folder int

	// last is what the last event says about the writer, and renamed is set if it was a rename.
	last    Writer
	renamed bool
}

// writer reads the events that have come since the last call, and returns what they show.
func (e *events) writer(path string) Writer {
	if !e.started {
		fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
		if err != nil {
			return Unknown
		}
		*e = events{started: true, fd: fd, file: -1, folder: -1}
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		folder := e.folder
		e.folder = e.rewatch(e.folder, filepath.Dir(target), folderEvents)
		e.file = e.rewatch(e.file, target, fileEvents)
		if target != e.target || folder != e.folder {
			e.target = target
			e.forget()
		}
	}

	var buffer [4096]byte
	for {
		size, err := unix.Read(e.fd, buffer[:])
		if err != nil || size <= 0 {
			return e.last
		}
		for rest := buffer[:size]; len(rest) >= unix.SizeofInotifyEvent; {
			rest = e.takeEvent(rest)
		}
	}
}

// rewatch watches what a path names now, and drops the old watch if that was on something else.
func (e *events) rewatch(old int, path string, mask uint32) int {
	watch, _ := unix.InotifyAddWatch(e.fd, path, mask) // It is -1 after a failure.
	if old >= 0 && old != watch {
		_, _ = unix.InotifyRmWatch(e.fd, uint32(old)) //nolint:gosec // It is not negative.
	}
	return watch
}

// takeEvent handles the struct inotify_event at the start of data, and returns the rest.
func (e *events) takeEvent(data []byte) []byte {
	watch := int(binary.NativeEndian.Uint32(data))
	mask := binary.NativeEndian.Uint32(data[4:])
	end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(data[12:]))
	name := string(bytes.TrimRight(data[unix.SizeofInotifyEvent:end], "\x00"))

	isOurs := watch == e.file || watch == e.folder && name == filepath.Base(e.target)
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		e.forget()
	case !isOurs:
	case mask&unix.IN_MOVED_TO != 0:
		e.last = Unknown
		e.renamed = true
	case mask&unix.IN_CREATE != 0:
		e.forget()
	case mask&unix.IN_MODIFY != 0:
		e.last = Open
		e.renamed = false
	case mask&unix.IN_CLOSE_WRITE != 0:
		e.last = Closed
	}
	return data[end:]
}

func (e *events) forget() {
	e.last = Unknown
	e.renamed = false
}

// inPlace reports whether the last change was a write or a rename, if the events show that.
func (e *events) inPlace() (inPlace, known bool) {
	return !e.renamed, e.renamed || e.last != Unknown
}

func (e *events) close() {
	if e.started {
		_ = unix.Close(e.fd)
	}
	*e = events{}
}
