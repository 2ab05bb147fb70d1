//go:build unix

package connect

import (
	"fmt"
	"os"
	"testing"
)

func TestASecretInAPipeCanBeUsedTwice(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reader.Close() }()
	if _, err := writer.WriteString("secret\n"); err != nil {
		t.Fatal(err)
	}
	_ = writer.Close()
	creds := secretAt("creds", fmt.Sprint("/dev/fd/", reader.Fd()))
	for range 2 {
		if content, err := creds.read(); string(content) != "secret\n" {
			t.Errorf("read %q, with the error %v", content, err)
		}
	}
}
