package help

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestTheWidthIsThatOfTheTerminal(t *testing.T) {
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skipf("cannot create a pseudo-terminal: %v", err)
	}
	defer func() { _ = terminal.Close() }()

	for columns, want := range map[uint16]int{60: 60, 120: 120, 10: minWidth, 0: defaultWidth} {
		size := &unix.Winsize{Row: 24, Col: columns}
		if err := unix.IoctlSetWinsize(int(terminal.Fd()), unix.TIOCSWINSZ, size); err != nil {
			t.Fatal(err)
		}
		if got := widthOf(terminal); got != want {
			t.Errorf("a terminal of %d columns gives the width %d, want %d", columns, got, want)
		}
	}
}
