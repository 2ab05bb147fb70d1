package expression

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"
)

var (
	errTooLarge = fmt.Errorf("the expression made over %d MiB of text and lists", maxBytes>>20)
	errTooSlow  = fmt.Errorf("the expression ran for over %s", maxTime)
)

const itemBytes = 16

// made counts a value that a function or a + has given.
func (r *run) made(arguments []any) (any, error) {
	switch v := arguments[0].(type) {
	case string:
		r.bytes += len(v)
	case []any:
		r.bytes += itemBytes * len(v)
	case []string:
		r.bytes += itemBytes * len(v)
	// As numbers, or they would never equal one.
	case time.Weekday:
		return int(v), nil
	case time.Month:
		return int(v), nil
	}
	if r.bytes > maxBytes {
		return nil, errTooLarge
	}
	return arguments[0], r.checkTime()
}

// again is passed each turn of a loop.
func (r *run) again(arguments []any) (any, error) { return arguments[0], r.checkTime() }

func (r *run) checkTime() error {
	if r.deadline.IsZero() {
		r.deadline = time.Now().Add(maxTime)
	} else if time.Until(r.deadline) < 0 {
		return errTooSlow
	}
	return nil
}

func (r *run) matches(arguments []any) (any, error) {
	text, err := textOf(arguments[0])
	if err != nil {
		return nil, err
	}
	pattern, _ := arguments[1].(*regexp.Regexp)
	if len(text) <= timedEvery {
		return pattern.MatchString(text), nil
	}
	return pattern.MatchReader(&timedReader{*strings.NewReader(text), r}), r.checkTime()
}

const timedEvery = 256

// timedReader ends early once its run is out of time.
type timedReader struct {
	strings.Reader
	run *run
}

func (t *timedReader) ReadRune() (rune, int, error) {
	if t.Len()%timedEvery < 4 && t.run.checkTime() != nil {
		return 0, 0, io.EOF
	}
	return t.Reader.ReadRune()
}
