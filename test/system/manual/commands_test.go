//go:build unix

package manual

import (
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestEachPagesCommandsDoWhatItSays(t *testing.T) {
	eachPage(t, func(t *testing.T, p page) {
		if err := follow(t, p); err != nil {
			t.Fatal(err)
		}
	})
}

func TestAPageThatIsWrongFails(t *testing.T) {
	t.Parallel()
	for want, text := range map[string]string{
		"exited with 1, not 0":                     "    echo a | grep b",
		"exited with 0, not 3":                     "<!-- test: exit 3 -->\n\n    echo a",
		"did not print b":                          "```sh\necho a # prints b\n```",
		"did not print c":                          "- In a list:\n\n      echo a\n\n<!-- test: output -->\n\n    c",
		"did not print dispatching":                "    delayer serve --no-such-flag",
		"exited with 22, not 0":                    "    curl -X POST http://localhost:7420/reconfigure/nine",
		"no sidecar answers":                       "    delayer status\n\n<!-- test: no-sidecar -->\n\n    delayer status",
		"exited with 3, not 0":                     "    delayer pub a --in 1h --id b\n\n<!-- test: fresh -->\n\n    delayer cancel a b",
		"exited with 1, not 0. Its output:\nready": "<!-- test: background \"echo\" ready -->\n\n    echo ready | grep -c never | sed s/0/ready/\n    delayer status",
		"do not run unheard-of":                    "    unheard-of",
		"is not the test's own":                    "    echo https://example.com/",
		"is not a marker":                          "<!-- test: skip -->\n\n    echo a",
		"fits no command":                          "<!-- test: skip \"b\" it is gone -->\n\n    echo a",
		"no block follows":                         "<!-- test: sample -->",
	} {
		t.Run(strings.Fields(want)[0], func(t *testing.T) {
			t.Parallel()
			err := follow(t, parsePage("page.md", []byte(text+"\n")))
			rig.Equal(t, text+" fails", err != nil, true)
			rig.Contains(t, err.Error(), want)
		})
	}
}
