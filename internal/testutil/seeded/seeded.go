// Package seeded makes the project's property tests try the same cases every time. Only tests
// import it.
package seeded

import (
	"flag"
	"strconv"
)

// Rapid gives pgregory.net/rapid a fixed seed and sets how many cases it checks. Call it from
// TestMain, before the flags are parsed, so that -rapid.seed can still ask for other cases.
//
// The value of steps is the number of actions in a state machine test. Zero keeps rapid's default.
func Rapid(checks, steps int) {
	setFlag("rapid.seed", "1")
	setFlag("rapid.checks", strconv.Itoa(checks))
	setFlag("rapid.nofailfile", "true")
	if steps > 0 {
		setFlag("rapid.steps", strconv.Itoa(steps))
	}
}

func setFlag(name, value string) {
	if err := flag.Set(name, value); err != nil {
		panic(err)
	}
}
