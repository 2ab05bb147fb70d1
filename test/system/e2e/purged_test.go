package e2e

import (
	"testing"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestABucketThatIsPurgedWhileNoSidecarRunsIsNamed(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	r.Sidecar(frequentChecks).Stop()
	for _, stream := range []string{cancelStream, controlStream} {
		removals["purged"](r, stream)
		s := r.Sidecar(frequentChecks)
		s.AwaitLog(stream + " was deleted or purged")
		awaitProblem(r, stream+" was deleted or purged")
		s.Stop()
	}
	r.Sidecar(frequentChecks)
	rig.Equal(t, "the problems of the next start", len(r.Status().Problems), 0)
}
