package configfile

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/config/whole"
)

// A file that no process has open may still be half of a file: its writer may have died, or may open it
// again to append, or the system may not see the writer. This file judges that from the text. A cut takes
// away the end, so it compares the end with that of the file before.

const (
	// doubtTime is how long a change waits if it is probably whole, but a writer could come back to it.
	doubtTime = 5 * time.Second
	// cutTime is how long a file waits if it looks cut short. It cannot wait for ever, because an editor leaves
	// the same file when a person removes the last processor.
	cutTime = 10 * time.Second
	// startDoubtTime is how old a file that looks cut must be at a start, if its writer is unknown.
	startDoubtTime = time.Minute
)

// verdict says whether a file must wait. The zero verdict lets it be applied.
type verdict struct {
	// doubt says why the file looks cut short.
	doubt string
	// temporary is set if the file only has to stay the same for longer.
	temporary bool
}

func (v verdict) waits() bool { return v.temporary || v.doubt != "" }

const lostEndMark = `it no longer ends with the line "..."`

// change is a change that is made to the file while the instance runs.
type change struct {
	before, file *conf.File
	reading      *whole.Reading
	// wasStored is set if an earlier version has the file's processors.
	wasStored bool
	// stalled is set if the writer paused, and then closed the file with no further write, as it does when it dies.
	stalled bool
}

func (c change) judge() verdict {
	if showsItsEnd(c.file) {
		return verdict{}
	}
	if hasEndMark(c.before) && (c.reading.InPlace || !c.wasStored) {
		return verdict{doubt: lostEndMark}
	}
	lost := lostEnd(c.before, c.file)
	closed := c.reading.Writer == whole.Closed
	if !c.reading.InPlace || closed && lost == "" {
		return verdict{}
	}
	if lost != "" && c.stalled {
		return verdict{doubt: "its writer paused and wrote no more, and it " + lost}
	}
	if lost == "" || closed && !isShorter(c.before, c.file) {
		return verdict{temporary: c.reading.Unchanged < doubtTime}
	}
	if c.reading.Unchanged >= cutTime {
		return verdict{}
	}
	return verdict{doubt: "it was rewritten in place and " + lost, temporary: true}
}

// judgeAtStart judges a file with new processors, against the file of the newest version. Nothing shows
// how it was written, and a deployment must be able to remove a processor.
func judgeAtStart(before, file *conf.File, reading *whole.Reading) verdict {
	if showsItsEnd(file) {
		return verdict{}
	}
	if hasEndMark(before) {
		return verdict{doubt: lostEndMark}
	}
	lost := lostEnd(before, file)
	if lost == "" || reading.Age() >= startDoubtTime {
		return verdict{}
	}
	if reading.Writer == whole.Closed {
		return verdict{temporary: isShorter(before, file) && reading.Age() < cutTime}
	}
	return verdict{doubt: "it is less than a minute old and " + lost, temporary: true}
}

// lostEnd says what a file lacks of the end of the file before it, or returns "".
func lostEnd(before, file *conf.File) string {
	if len(before.Processors) == 0 {
		return ""
	}
	last := before.Processors[len(before.Processors)-1]
	position := slices.IndexFunc(file.Processors, func(p conf.Processor) bool { return p.Name == last.Name })
	switch {
	case position < 0:
		return fmt.Sprintf("lacks the last processor, %q", last.Name)
	case strings.HasPrefix(before.Text, file.Text) && file.Processors[position].Canonical() != last.Canonical():
		return fmt.Sprintf("lacks the end of the last processor, %q", last.Name)
	}
	return ""
}

func isShorter(before, file *conf.File) bool {
	return len(file.Processors) < len(before.Processors) || strings.HasPrefix(before.Text, file.Text)
}

// showsItsEnd reports whether the text itself shows that nothing is missing.
func showsItsEnd(file *conf.File) bool {
	return hasEndMark(file) || json.Valid([]byte(file.Text))
}

// hasEndMark reports whether a file's last line, apart from comments, is YAML's mark for the end of a document.
func hasEndMark(file *conf.File) bool {
	marked := false
	for line := range strings.Lines(file.Text) {
		code, _, _ := strings.Cut(line, "#")
		if code = strings.TrimRight(code, " \t\n"); code != "" {
			marked = code == "..."
		}
	}
	return marked
}
