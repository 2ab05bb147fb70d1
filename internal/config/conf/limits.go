package conf

import (
	"fmt"

	"github.com/nats-delayer/delayer/internal/config/regexpcost"
	"github.com/nats-delayer/delayer/internal/wire/header"
)

const (
	// MaxBytes is the size of the largest file.
	MaxBytes = 256 << 10
	// MaxProcessors is the most processors that a file may have.
	MaxProcessors = 256

	// The next three limits apply with the file's aliases expanded, so a value counts once for each
	// place that uses it.
	maxValues        = 50_000
	maxDepth         = 32
	maxExpandedBytes = 1 << 20

	// maxPatternParts limits the regular expressions of all processors together. Package regexpcost
	// says what a part is.
	maxPatternParts = 50_000
)

func errTooLarge(name string) error {
	return fmt.Errorf("%s has over %d KiB; make it smaller", name, MaxBytes>>10)
}

func errTooManyValues(line int) error {
	text := fmt.Sprintf("with its aliases written out, the file has over %d values, 1 MiB or %d levels; make it smaller",
		maxValues, maxDepth)
	return &Error{Line: line, Text: text}
}

// sizeCounter counts the values of one file as they are read, so that a small file cannot expand
// into a large one.
type sizeCounter struct {
	values, bytes int
}

// add counts one value, and returns an error if the file is now over a limit.
func (c *sizeCounter) add(key, text string, line, depth int) error {
	c.values++
	c.bytes += len(key) + len(text)
	if c.values > maxValues || c.bytes > maxExpandedBytes || depth > maxDepth {
		return errTooManyValues(line)
	}
	return nil
}

// patternCounter adds up the size of the regular expressions in one file.
//
// The count is made here, and not as the processors are built, because a build skips the processors
// that are running already. It could then accept a file that the next start would refuse.
type patternCounter struct {
	parts int
}

// add counts the patterns in a value and in everything below it. This package does not know which
// values are expressions, so it tries each of them.
func (c *patternCounter) add(v Value) error {
	c.parts += regexpcost.Parts(header.Trim(v.text))
	if c.parts > maxPatternParts {
		return v.Errorf("with their repeats written out, the file's patterns have over %d parts up to this line; %s",
			maxPatternParts, regexpcost.Advice)
	}
	for _, item := range v.items {
		if err := c.add(item); err != nil {
			return err
		}
	}
	return nil
}
