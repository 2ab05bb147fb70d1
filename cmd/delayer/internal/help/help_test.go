package help

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func sampleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "send",
		Long: `Send a message to the subject that is given,
and wait for a reply.

  {"a sample": "stays in one piece, however long it may be"}`,
		Example: "  send reports.build --cron '0 9 * * mon-fri' --zone Europe/Berlin",
		Run:     func(*cobra.Command, []string) {},
	}
	cmd.Flags().StringP("greeting", "g", "good day", "what to say to whoever is listening there")
	Install(cmd)
	return cmd
}

func TestHelpIsWrappedToTheWidth(t *testing.T) {
	for width, want := range map[int]string{
		40: `Send a message to the subject that is
given, and wait for a reply.

  {"a sample": "stays in one piece, however long it may be"}

Usage:
  send [flags]

Examples:
  send reports.build \
      --cron '0 9 * * mon-fri' \
      --zone Europe/Berlin

Flags:
  -g, --greeting string
          what to say to whoever is
          listening there
          (default "good day")
`,
		70: `Send a message to the subject that is given, and wait for a reply.

  {"a sample": "stays in one piece, however long it may be"}

Usage:
  send [flags]

Examples:
  send reports.build --cron '0 9 * * mon-fri' --zone Europe/Berlin

Flags:
  -g, --greeting string   what to say to whoever is listening there
                          (default "good day")
`,
	} {
		if got := Render(sampleCommand(), width); got != want {
			t.Errorf("at %d columns, got\n%s\nwant\n%s", width, got, want)
		}
	}
}

func TestOutputThatIsNotATerminalGetsEightyColumns(t *testing.T) {
	var out strings.Builder
	cmd := sampleCommand()
	cmd.SetOut(&out)
	if err := cmd.Help(); err != nil {
		t.Fatal(err)
	}
	if want := Render(cmd, 80); out.String() != want {
		t.Errorf("got\n%s\nwant\n%s", &out, want)
	}
}
