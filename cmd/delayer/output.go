package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// printer writes for people, or JSON for programs.
type printer struct {
	out    io.Writer
	asJSON bool
}

// show prints value as JSON, or else calls forPeople.
func show[T any](p printer, value T, forPeople func(*table)) error {
	if p.asJSON {
		encoder := json.NewEncoder(p.out)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	t := &table{tabwriter.NewWriter(p.out, 0, 0, 2, ' ', 0)}
	forPeople(t)
	return t.columns.Flush()
}

// table aligns the cells of neighbouring rows. Its errors surface when it is flushed.
type table struct{ columns *tabwriter.Writer }

func (t *table) row(cells ...string) {
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	for i := range cells {
		cells[i] = printable(cells[i])
	}
	_, _ = fmt.Fprintln(t.columns, strings.Join(cells, "\t"))
}

// field is a row that is left out when it has no value.
func (t *table) field(label, value string) {
	if value != "" {
		t.row(label, value)
	}
}

func (t *table) linef(format string, args ...any) { t.row(fmt.Sprintf(format, args...)) }

// printable escapes what a terminal would act on, so that users' text stays text.
func printable(text string) string {
	var safe strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && r != utf8.RuneError {
			safe.WriteRune(r)
		} else {
			quoted := strconv.Quote(text[:size])
			safe.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return safe.String()
}

func printableLines(text string) string {
	lines := strings.Split(strings.ReplaceAll(text, "\t", "  "), "\n")
	for i := range lines {
		lines[i] = printable(lines[i])
	}
	return strings.TrimRight(strings.Join(lines, "\n"), "\n")
}

// moment shows a time in the local zone, and how far off it is.
func moment(t time.Time) string {
	clock, until := t.Local().Format(time.RFC3339), time.Until(t)
	if until < 0 {
		return clock + " (" + brief(-until) + " ago)"
	}
	return clock + " (in " + brief(until) + ")"
}

// brief shows a duration in its two largest units.
func brief(d time.Duration) string {
	const day = 24 * time.Hour
	pair := func(large, small time.Duration, largeName, smallName string) string {
		rounded := d.Round(small)
		text := strconv.Itoa(int(rounded/large)) + largeName
		if rest := rounded % large; rest > 0 {
			text += strconv.Itoa(int(rest/small)) + smallName
		}
		return text
	}
	switch {
	case d > 2*day:
		return pair(day, time.Hour, "d", "h")
	case d.Round(time.Second) >= time.Hour:
		return pair(time.Hour, time.Minute, "h", "m")
	case d.Round(100*time.Millisecond) >= time.Minute:
		return pair(time.Minute, time.Second, "m", "s")
	case d >= time.Second:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Millisecond).String()
}

func plural(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(count) + " " + noun + "s"
}

// newProgress shows only on a terminal. A total of -1 is unknown.
func newProgress(total int64, more ...progressbar.Option) *progressbar.ProgressBar {
	return progressbar.NewOptions64(total, append(more, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetVisibility(isTerminal(os.Stderr)),
		progressbar.OptionShowCount(), progressbar.OptionClearOnFinish(), progressbar.OptionThrottle(100*time.Millisecond))...)
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }
