// Package seeded makes the project's property tests repeat the same runs each time.
package seeded

import (
	"flag"
	"strconv"
)

// Rapid sets the defaults of rapid's flags, so -rapid.seed can still ask for other runs. Call it from
// TestMain. Steps is for tests that repeat actions, and zero leaves it.
func Rapid(checks, steps int) {
	values := map[string]string{"rapid.seed": "1", "rapid.checks": strconv.Itoa(checks), "rapid.nofailfile": "true"}
	if steps > 0 {
		values["rapid.steps"] = strconv.Itoa(steps)
	}
	for name, value := range values {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}
