package help

import (
	"regexp"
	"strings"
)

const (
	// columnGap is the number of spaces between the longest name in a table and its description.
	columnGap = 3
	// minDescriptionWidth is the narrowest column that is still easy to read. With less room,
	// each description goes below its name.
	minDescriptionWidth = 40
	// minDescriptionIndent is the least indentation of a description.
	minDescriptionIndent = 10
)

// page collects the lines of one help text. Help texts are ASCII, so a byte takes one column.
type page struct {
	width int
	text  strings.Builder
}

// table is a list of commands or flags, with their descriptions.
type table struct {
	title string
	rows  []row
}

type row struct {
	// name includes its indentation.
	name        string
	description string
}

func (p *page) line(text string) {
	p.text.WriteString(text)
	p.text.WriteByte('\n')
}

func (p *page) heading(title string) {
	p.line("")
	p.line(title)
}

// wrap writes words on as few lines as possible. The first line begins with first, and the others
// with indent.
func (p *page) wrap(first, indent string, words []string) {
	for _, line := range breakLines(first, indent, words, p.width) {
		p.line(line)
	}
}

// breakLines fills lines of at most width columns. A word that is too long gets its own line.
func breakLines(first, indent string, words []string, width int) []string {
	if len(words) == 0 {
		return nil
	}
	var lines []string
	line := first + words[0]
	for _, word := range words[1:] {
		if len(line)+len(" ")+len(word) <= width {
			line += " " + word
			continue
		}
		lines = append(lines, line)
		line = indent + word
	}
	return append(lines, line)
}

// prose writes paragraphs, which are separated by blank lines. It ignores the line breaks within a
// paragraph. An indented line is a sample to be copied, so it stays in one piece.
func (p *page) prose(text string) {
	var paragraph []string
	for line := range strings.Lines(strings.TrimSpace(text)) {
		content := strings.TrimSpace(line)
		isSample := line[0] == ' ' || line[0] == '\t'
		if content != "" && !isSample {
			paragraph = append(paragraph, strings.Fields(content)...)
			continue
		}
		p.wrap("", "", paragraph)
		paragraph = nil
		if content == "" {
			p.line("")
		} else {
			p.line("  " + content)
		}
	}
	p.wrap("", "", paragraph)
}

// shellWord matches what should stay on one line of a command: a word, in which single quotes can
// enclose spaces, together with the flag before it if the word is that flag's value.
var shellWord = regexp.MustCompile(`(?:-\S+ )?(?:'[^']*'|[^\s'-])(?:'[^']*'|[^\s'])*|\S+`)

// shellCommand writes an example. It breaks a long command with backslashes, so that it can still
// be pasted into a shell.
func (p *page) shellCommand(command string) {
	const continuation = ` \`
	whole := "  " + strings.TrimSpace(command)
	if len(whole) <= p.width {
		p.line(whole)
		return
	}
	lines := breakLines("  ", "      ", shellWord.FindAllString(command, -1), p.width-len(continuation))
	p.line(strings.Join(lines, continuation+"\n"))
}

// descriptionWord matches a word of a description. A default value counts as one word.
var descriptionWord = regexp.MustCompile(`\(default [^)]*\)|\S+`)

// tables writes the tables that have rows, and aligns the descriptions across all of them.
func (p *page) tables(tables ...table) {
	column := minDescriptionIndent
	for _, t := range tables {
		for _, r := range t.rows {
			column = max(column, len(r.name)+columnGap)
		}
	}
	sideBySide := p.width-column >= minDescriptionWidth
	if !sideBySide {
		column = minDescriptionIndent
	}
	indent := strings.Repeat(" ", column)

	for _, t := range tables {
		if len(t.rows) > 0 {
			p.heading(t.title)
		}
		for _, r := range t.rows {
			words := descriptionWord.FindAllString(r.description, -1)
			if sideBySide && len(words) > 0 {
				p.wrap(r.name+indent[len(r.name):], indent, words)
			} else {
				p.line(r.name)
				p.wrap(indent, indent, words)
			}
		}
	}
}
