// Package whole reads a config file that another process may be writing, and tells whether that
// process is done. The text cannot tell, because half of a YAML file is often a valid file.
//
// It asks the system in two ways:
//
//   - It probes the file. On Linux that is a read lease, which is refused while any process has the
//     file open for writing, in any container, and whenever it was opened. Only the file's owner
//     may take a lease. On Windows it is an open that does not share the file with writers.
//   - On Linux it follows inotify's events, which any reader may do. They show only the writes that
//     are made after the first look, but they also tell a rename from a rewrite.
//
// Neither sees a writer on another machine, or one that has closed the file and will open it again.
package whole

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/config/conf"
)

const (
	pollInterval = 50 * time.Millisecond
	// quietTime is how old a file must be before it counts as ready, if its writer is Unknown.
	quietTime = time.Second
)

// ErrOpen means that a process has the file open for writing.
var ErrOpen = errors.New("a process still has it open for writing")

// Writer is what the system knows about the process that wrote a file.
type Writer uint8

const (
	// Unknown means that the system cannot tell whether a process is writing the file.
	Unknown Writer = iota
	// Open means that a process has the file open for writing.
	Open
	// Closed means that the writer has closed the file.
	Closed
)

// Reading is the result of one look at a file.
type Reading struct {
	// Text and Err are the results of [conf.Read].
	Text string
	Err  error

	Writer Writer
	// InPlace is set if the file was last changed by writing to it, and not by a rename or a link.
	InPlace bool
	// Modified is the file's time of modification.
	Modified time.Time
	// Unchanged is how long the Reader has seen the file as it is now.
	Unchanged time.Duration
}

// Ready reports whether nothing suggests that the file is being written.
func (r *Reading) Ready() bool {
	if r.Writer != Unknown {
		return r.Writer == Closed
	}
	return r.Age() >= quietTime
}

// Age returns how long ago the file was written. It grows even if the file's time is in the future.
func (r *Reading) Age() time.Duration {
	return max(time.Since(r.Modified), r.Unchanged)
}

// Reader looks at one path again and again. It follows a rename or a changed link. Call Read from
// one goroutine at a time, and Close at the end.
type Reader struct {
	path   string
	events events

	// info and text are those of the last Read, and since is when they were first seen.
	info    fs.FileInfo
	text    string
	since   time.Time
	inPlace bool
}

// NewReader returns a Reader of a path, which need not exist.
func NewReader(path string) *Reader {
	return &Reader{path: path}
}

// Close stops following the file's events. A later Read starts again.
func (r *Reader) Close() { r.events.close() }

// Read reads the file, and does not wait for its writer.
func (r *Reader) Read() Reading {
	// The system is asked before and after, since a writer may begin or finish during the read.
	before, _ := os.Stat(r.path) // If this fails, so does the read.
	writerBefore := r.writer()
	text, err := conf.Read(r.path)
	writer := r.writer()
	after, _ := os.Stat(r.path)
	if writerBefore == Open || !sameState(before, after) {
		writer = Open
	}

	if r.since.IsZero() || text != r.text || !sameState(r.info, after) {
		// A file that was missing at the last look is being made anew, which is no rename either.
		r.inPlace = !r.since.IsZero() && (r.info == nil || os.SameFile(r.info, after))
		r.info = after
		r.text = text
		r.since = time.Now()
	}
	reading := Reading{Text: text, Err: err, Writer: writer, InPlace: r.inPlace, Unchanged: time.Since(r.since)}
	if inPlace, known := r.events.inPlace(); known {
		reading.InPlace = inPlace
	}
	if after != nil {
		reading.Modified = after.ModTime()
	}
	return reading
}

func (r *Reader) writer() Writer {
	seen := r.events.writer(r.path)
	if probed := probe(r.path); probed != Unknown {
		return probed
	}
	if seen == Unknown && isProjected(r.path) {
		return Closed
	}
	return seen
}

// isProjected reports whether Kubernetes provides the file, as it does for a ConfigMap. It writes
// each version into a new folder, such as ..2027_03_04_15_00_00.1, and links to it only afterwards.
func isProjected(path string) bool {
	target, err := filepath.EvalSymlinks(path)
	return err == nil && strings.Contains(filepath.ToSlash(target), "/..2")
}

func sameState(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

// Read is like [conf.Read], but first waits until the file is ready. It calls onWait once if it
// finds that a process is writing the file. If the context ends first, the error wraps ErrOpen.
func Read(ctx context.Context, path string, onWait func()) (string, error) {
	// Standard input and pipes end when their writer is done, and can be read only once.
	if info, err := os.Stat(path); path == "-" || err != nil || !info.Mode().IsRegular() {
		return conf.Read(path)
	}
	reader := NewReader(path)
	defer reader.Close()
	for told := false; ; {
		reading := reader.Read()
		if reading.Ready() {
			return reading.Text, reading.Err
		}
		if reading.Writer == Open && !told {
			told = true
			onWait()
		}
		select {
		case <-ctx.Done():
			return "", &fs.PathError{Op: "read", Path: path, Err: ErrOpen}
		case <-time.After(pollInterval):
		}
	}
}
