package processing

import (
	"testing"

	"github.com/nats-delayer/delayer/internal/config/conf"
)

// The released version accepted this spelling, and dropped the !.
func TestAStoredVersionKeepsItsMeaningThoughItsTextIsRefusedNow(t *testing.T) {
	const start = "processors:\n- name: p\n  filter: "
	stored := Version{Text: start + "&paid # Not paid.\n    ! body.paid"}
	if _, err := conf.Parse("", stored.Text); err == nil {
		t.Fatal("the text is accepted as a new file")
	}

	file, err := stored.File()
	if err != nil {
		t.Fatal(err)
	}
	meaning, err := conf.Parse("", start+"body.paid")
	if err != nil {
		t.Fatal(err)
	}
	var identity conf.Identity
	if identity.Digest(file) != identity.Digest(meaning) {
		t.Error("the stored version has changed its meaning")
	}
}
