package shell

import (
	"os/exec"
	"strings"
	"testing"
)

func TestAShellReadsBackTheWordsThatWereJoined(t *testing.T) {
	words := []string{
		"plain", "--subjects=delay.>,_D.*.rec", "$JS.API.INFO", `{"name":"delayer's"}`, "", "two words", "`echo a`;#~",
	}
	output, err := exec.CommandContext(t.Context(), "sh", "-c", `printf '%s\n' `+Join(words...)).Output()
	if want := strings.Join(words, "\n") + "\n"; err != nil || string(output) != want {
		t.Fatalf("got %q and %v, want %q", output, err, want)
	}
}
