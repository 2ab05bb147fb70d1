package rig

import (
	"os"
	"os/exec"
	"testing"
)

// Tool finds a program by any of its names. With none the test is skipped, except in CI, which has to run it.
func Tool(t *testing.T, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is not on the PATH", names[0])
	}
	t.Skipf("%s is not on the PATH; install it to run this test", names[0])
	return ""
}
