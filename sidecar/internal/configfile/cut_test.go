package configfile

import (
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/config/whole"
)

const (
	first  = "processors:\n- name: a\n  filter: 'true'\n"
	second = "- name: b\n  filter: body.x\n"
	other  = "- name: c\n  filter: body.x\n"
	more   = "  on_error: pass\n"
	mark   = "... # the end\n\n"
)

func parse(t *testing.T, text string) *conf.File {
	t.Helper()
	file, err := conf.Parse("", text)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// outcome judges a file when it is new and again when it is old.
func outcome(reading *whole.Reading, judge func() verdict) string {
	reading.Modified = time.Now().Add(time.Hour)
	if !judge().waits() {
		return "at once"
	}
	reading.Unchanged = time.Hour
	if !judge().waits() {
		return "later"
	}
	return "never"
}

func TestWhenAChangedFileIsApplied(t *testing.T) {
	for name, test := range map[string]struct {
		before, file                         string
		renamed, unknown, wasStored, stalled bool
		want                                 string
	}{
		"a rule is added":                    {before: first, file: first + second, want: "at once"},
		"a rule is added unseen":             {before: first, file: first + second, unknown: true, want: "later"},
		"a rule is added before a pause":     {before: first, file: first + second, stalled: true, want: "at once"},
		"the first rule is removed":          {before: first + second, file: "processors:\n" + second, want: "at once"},
		"the last rule is missing":           {before: first + second, file: first, want: "later"},
		"the last line is missing":           {before: first + second + more, file: first + second, want: "later"},
		"a shorter file is renamed":          {before: first + second, file: first, renamed: true, unknown: true, want: "at once"},
		"a shorter file has the mark":        {before: first + second, file: first + mark, unknown: true, want: "at once"},
		"a shorter file is JSON":             {before: first + second, file: `{"processors":[{"name":"a"}]}`, want: "at once"},
		"the last rule is replaced":          {before: first + second, file: first + other, want: "later"},
		"the last rule is replaced unseen":   {before: first + second, file: first + other, unknown: true, want: "later"},
		"an earlier file is copied back":     {before: first + second, file: first, wasStored: true, want: "later"},
		"a writer dies":                      {before: first + second, file: first, wasStored: true, stalled: true, want: "never"},
		"the mark is missing":                {before: first + mark, file: first + second, want: "never"},
		"a renamed file lacks the mark":      {before: first + mark, file: first + second, renamed: true, want: "never"},
		"a file from before the mark":        {before: first + second + mark, file: first, renamed: true, wasStored: true, want: "at once"},
		"the mark is missing at a known cut": {before: first + second + mark, file: first, wasStored: true, want: "never"},
	} {
		reading := &whole.Reading{Writer: whole.Closed, InPlace: !test.renamed}
		if test.unknown {
			reading.Writer = whole.Unknown
		}
		c := change{parse(t, test.before), parse(t, test.file), reading, test.wasStored, test.stalled}
		if got := outcome(reading, c.judge); got != test.want {
			t.Errorf("%s: it is applied %s, want %s", name, got, test.want)
		}
	}
}

func TestWhenAFileIsAppliedAtAStart(t *testing.T) {
	for name, test := range map[string]struct {
		before, file string
		writer       whole.Writer
		want         string
	}{
		"a rule is added":                  {first, first + second, whole.Unknown, "at once"},
		"the last rule is replaced":        {first + second, first + other, whole.Closed, "at once"},
		"the last rule is replaced unseen": {first + second, first + other, whole.Unknown, "later"},
		"the last rule is missing":         {first + second, first, whole.Closed, "later"},
		"a shorter file has the mark":      {first + second, first + mark, whole.Unknown, "at once"},
		"the mark is missing":              {first + mark, first + second, whole.Closed, "never"},
	} {
		reading := &whole.Reading{Writer: test.writer}
		judge := func() verdict { return judgeAtStart(parse(t, test.before), parse(t, test.file), reading) }
		if got := outcome(reading, judge); got != test.want {
			t.Errorf("%s: it is applied %s, want %s", name, got, test.want)
		}
	}
}
