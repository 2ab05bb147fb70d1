package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/nats-delayer/delayer/cmd/delayer/internal/display"
)

// printer says where a command's result goes, and in which form.
type printer struct {
	out    io.Writer
	asJSON bool
}

// show prints a command's result: value as JSON, or else whatever forPeople writes to the table.
// The compatibility guard finds the JSON of each command by looking for the calls of show.
func show[T any](p printer, value T, forPeople func(*table)) error {
	if p.asJSON {
		encoder := json.NewEncoder(p.out)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	t := &table{columns: tabwriter.NewWriter(p.out, 0, 0, 2, ' ', 0)}
	forPeople(t)
	return t.columns.Flush()
}

// table writes rows of text. It aligns the cells of neighbouring rows, and escapes every cell. Its
// methods return no errors, because show reports a failed write when it flushes the table.
type table struct{ columns *tabwriter.Writer }

// row writes a row of cells. With no cells, it writes a blank line.
func (t *table) row(cells ...string) {
	// Empty cells at the end would leave trailing spaces.
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	for i, cell := range cells {
		cells[i] = display.Escape(cell)
	}
	_, _ = fmt.Fprintln(t.columns, strings.Join(cells, "\t"))
}

// field writes a label and a value, or nothing if the value is empty.
func (t *table) field(label, value string) {
	if value != "" {
		t.row(label, value)
	}
}

// linef writes a line that is not split into cells.
func (t *table) linef(format string, args ...any) { t.row(fmt.Sprintf(format, args...)) }

// headerLines returns a message's headers as "Name: value", sorted by name.
func headerLines(headers map[string][]string) []string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		for _, value := range headers[name] {
			lines = append(lines, name+": "+value)
		}
	}
	return lines
}

// progress is a progress bar on standard error. It is visible only on a terminal. It ignores the
// bar's errors, such as a count above the total, because those must not stop the work.
type progress struct{ bar *progressbar.ProgressBar }

// newProgress returns a bar that is full at total. A total of -1 means that it is not known.
func newProgress(total int64, options ...progressbar.Option) progress {
	options = append(options,
		progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetVisibility(isTerminal(os.Stderr)),
		progressbar.OptionShowCount(),
		progressbar.OptionClearOnFinish(),
		progressbar.OptionThrottle(100*time.Millisecond),
	)
	return progress{bar: progressbar.NewOptions64(total, options...)}
}

func (p progress) add(count int) { _ = p.bar.Add(count) }

// Write counts bytes, so that the bar can follow a reader through io.TeeReader.
func (p progress) Write(data []byte) (int, error) {
	p.add(len(data))
	return len(data), nil
}

func (p progress) finish() { _ = p.bar.Finish() }

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }
