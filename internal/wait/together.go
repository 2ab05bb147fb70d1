package wait

import (
	"cmp"
	"sync"
)

// Together runs steps at the same time, so that their round trips to the server overlap. It waits for all of
// them, and returns the error of the first in the list that failed. So the error does not depend on timing.
func Together(steps ...func() error) error {
	return Each(len(steps), func(i int) error { return steps[i]() })
}

// Each is like Together, for a step that takes each number from 0 to count-1. The caller must bound count.
func Each(count int, step func(i int) error) error {
	errs := make([]error, count)
	var running sync.WaitGroup
	for i := range count {
		running.Go(func() { errs[i] = step(i) })
	}
	running.Wait()
	return cmp.Or(errs...)
}

// FewAtATime is like Each, but runs the steps in groups, and begins no further group after an error. Use it where
// every instance of a fleet may be asking at the same moment, because the server's queue of requests is limited.
func FewAtATime(count int, step func(i int) error) error {
	const atOnce = 16
	for first := 0; first < count; first += atOnce {
		err := Each(min(atOnce, count-first), func(i int) error { return step(first + i) })
		if err != nil {
			return err
		}
	}
	return nil
}
