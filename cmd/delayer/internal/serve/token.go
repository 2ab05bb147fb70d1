package serve

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/names"
)

// tokenFile returns the absolute path of the file for the dashboard's token. Each deployment has its own.
func tokenFile(config Config) string {
	name := strings.ToLower(cmp.Or(config.Sidecar.Name, names.DefaultName)) + ".token"
	path := filepath.Join(stateFolder(config), name)
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}

// stateFolder returns the folder for what this process keeps from one start to the next.
func stateFolder(config Config) string {
	fromSystemd := filepath.SplitList(os.Getenv("STATE_DIRECTORY"))
	fromXDG := os.Getenv("XDG_STATE_HOME")
	home, _ := os.UserHomeDir()
	switch {
	case len(fromSystemd) > 0:
		return fromSystemd[0]
	case config.Embedded:
		return config.Store
	case filepath.IsAbs(fromXDG):
		return filepath.Join(fromXDG, "delayer")
	case home != "" && home != "/": // A container's user with no home gets "/".
		return filepath.Join(home, ".local", "state", "delayer")
	}
	return config.Store
}
