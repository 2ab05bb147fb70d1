package settings

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/sidecar"
)

func TestAConfigFileGivesASourceThatCancels(t *testing.T) {
	const mapping = "sources:\n  - stream: S\n    filter: a\n    target: b\n    "
	const whole = "[S:a=b cancel hold=1h0m0s id-field=items.0.id]"
	for text, want := range map[string]string{
		mapping + "cancel: true\n    hold: 1h\n    id_field: items.0.id":       whole,
		mapping + "Cancel: Yes\n    hold: 1 hour\n    id-field: $.items[0].id": whole,
		"sources:\n  - S:a=b cancel hold=1h id-field=.items[0].id":             whole,
		mapping + "cancel: false":         "[S:a=b]",
		mapping + "cancel: always":        "use true or false",
		mapping + "cancle: true":          "the nearest is cancel",
		mapping + "hold: 60":              "has no unit",
		mapping + "id_field: [order, id]": "empty part",
	} {
		file, err := conf.Parse("delayer.yaml", text)
		if err != nil {
			t.Fatal(err)
		}
		var config sidecar.Config
		err = SourceFlag{Config: &config}.setFromFile(file.Settings["sources"])
		if got := fmt.Sprint(sourceTexts(config.Sources), err); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
