//go:build unix

package expression

import (
	"testing"

	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
)

// BenchmarkGrowth shows how the cost of compiling and of evaluating grows with the input.
func BenchmarkGrowth(b *testing.B) {
	fuzzing.Growth(b, "expression-terms", 8, func(size int) fuzzing.Job {
		source := fuzzing.Numbered("body.n == %d || ", size) + "false"
		return func() error {
			_, err := Compile(source, Bool)
			return err
		}
	})

	program, err := Compile("all(body, # >= 0)", Bool)
	if err != nil {
		b.Fatal(err)
	}
	fuzzing.Growth(b, "expression-list", 1000, func(size int) fuzzing.Job {
		msg := messageWithBody("[" + fuzzing.Numbered("%d,", size) + "0]")
		return func() error {
			_, err := program.Bool(msg)
			return err
		}
	})
}
