package expression

import (
	"io"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	// maxNodes limits the size of an expression's syntax tree.
	maxNodes = 500
	// maxBytes limits all the text and lists that one evaluation makes.
	maxBytes = 8 << 20
	// maxTime limits how long one evaluation takes.
	maxTime = time.Second

	// bytesPerItem is what one item of a list counts toward maxBytes.
	bytesPerItem = 16
	// bytesPerTimeCheck is how much text a pattern may read before the time is checked again.
	bytesPerTimeCheck = 256
)

var (
	errTooLarge = failuref("the expression made over %d MiB of text and lists", maxBytes>>20)
	errTooSlow  = failuref("the expression ran for over %s", maxTime)
)

// meterResult implements $meterResult(value), which wraps every function call and every +. It
// counts the value toward maxBytes, checks the time, and returns the value.
func (e *evaluation) meterResult(arguments []any) (any, error) {
	value := arguments[0]
	switch v := value.(type) {
	case string:
		e.bytesMade += len(v)
	case []any:
		e.bytesMade += bytesPerItem * len(v)
	case []string:
		e.bytesMade += bytesPerItem * len(v)
	// A weekday or a month becomes an int. Otherwise due.Weekday() == 1 could never be true.
	case time.Weekday:
		return int(v), nil
	case time.Month:
		return int(v), nil
	}
	if e.bytesMade > maxBytes {
		return nil, errTooLarge
	}
	return value, e.checkTime()
}

// meterLoop implements $meterLoop(value), which wraps the body of every loop. It checks the time
// and returns the value.
func (e *evaluation) meterLoop(arguments []any) (any, error) {
	return arguments[0], e.checkTime()
}

// checkTime returns an error once maxTime has passed since its first call. An expression that can
// neither loop nor grow never calls it, and so never reads the clock.
func (e *evaluation) checkTime() error {
	if e.deadline.IsZero() {
		e.deadline = time.Now().Add(maxTime)
		return nil
	}
	if time.Until(e.deadline) < 0 {
		return errTooSlow
	}
	return nil
}

// matches implements $matches(text, pattern). It gives up on a long text when the time runs out.
func (e *evaluation) matches(arguments []any) (any, error) {
	text, err := toText(arguments[0])
	if err != nil {
		return nil, err
	}
	pattern, _ := arguments[1].(*regexp.Regexp)
	if len(text) <= bytesPerTimeCheck {
		return pattern.MatchString(text), nil
	}
	matched := pattern.MatchReader(&timedReader{text: *strings.NewReader(text), evaluation: e})
	return matched, e.checkTime()
}

// timedReader is an io.RuneReader that ends early when its evaluation runs out of time.
type timedReader struct {
	text       strings.Reader
	evaluation *evaluation
}

func (r *timedReader) ReadRune() (rune, int, error) {
	// A rune has up to UTFMax bytes, so the position may step over an exact multiple.
	checkIsDue := r.text.Len()%bytesPerTimeCheck < utf8.UTFMax
	if checkIsDue && r.evaluation.checkTime() != nil {
		return 0, 0, io.EOF
	}
	return r.text.ReadRune()
}
