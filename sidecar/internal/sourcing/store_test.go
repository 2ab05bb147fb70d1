package sourcing

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
)

// storedBytes is a Store that can only be read.
type storedBytes []byte

func (s storedBytes) Load(context.Context) ([]byte, uint64, error) { return s, 1, nil }

func (s storedBytes) Save(context.Context, []byte, uint64) (uint64, error) { return 0, ErrConflict }

func ledgerFixture(t *testing.T) []byte {
	t.Helper()
	indented, err := os.ReadFile("testdata/ledger-1.json")
	if err != nil {
		t.Fatal(err)
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, indented); err != nil {
		t.Fatal(err)
	}
	return compact.Bytes()
}

func TestAStoredLedgerOpensWhole(t *testing.T) {
	fixture := ledgerFixture(t)
	stored, err := loadLedger(t.Context(), storedBytes(fixture), 2)
	if err != nil {
		t.Fatal(err)
	}
	if again, _ := json.Marshal(stored.ledger); !bytes.Equal(again, fixture) {
		t.Errorf("the ledger came back as %s", again)
	}
}

func TestANewerLedgerIsRefusedByName(t *testing.T) {
	_, err := loadLedger(t.Context(), storedBytes(`{"format":2,"sources":"another shape"}`), 2)
	if !errors.Is(err, provision.ErrUnusable) || !strings.Contains(err.Error(), `"sources" of the control bucket has format 2`) {
		t.Errorf("got %v", err)
	}
}

func TestADamagedLedgerCountsAsMissing(t *testing.T) {
	fixture := string(ledgerFixture(t))
	for _, damaged := range []string{
		"",
		"not JSON",
		fixture[:len(fixture)/2],
		strings.Replace(fixture, `"marks":[30,13]`, `"marks":[30]`, 1),
		strings.Replace(fixture, `"origins":[`, `"origins":[null,`, 1),
		strings.Replace(fixture, `"origins":[{"stream":"ORDERS"`, `"origins":[{"stream":"OTHER"`, 1),
	} {
		stored, err := loadLedger(t.Context(), storedBytes(damaged), 2)
		if stored.ledger != nil || err != nil {
			t.Errorf("%s: got a ledger, or %v", damaged, err)
		}
	}
}
