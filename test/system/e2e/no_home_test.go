//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestAUserWithNoHomeCanConnect(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can run a command as a user that does not exist")
	}
	r, _ := running(t)
	cmd := rig.Command(t, nil, "status", "-s", r.URL)
	rig.Must(0, os.Chmod(filepath.Dir(cmd.Path), 0o711))(t)
	cmd.Dir = "/"
	cmd.Env = []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 54321, Gid: 54321}}
	result := rig.Run(t, cmd)
	rig.Contains(t, result.Out+result.Err, "Pending")
}
