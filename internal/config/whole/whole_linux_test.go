package whole

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// begin truncates a file, writes to it, and leaves it open.
func begin(t *testing.T, path string) *os.File {
	t.Helper()
	file, err := os.Create(path)
	must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	_, err = file.WriteString("half")
	must(t, err)
	return file
}

func TestReadWaitsForAWriterThatCameFirst(t *testing.T) {
	path := filepath.Join(t.TempDir(), "rules.yaml")
	file := begin(t, path)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	if text, err := Read(ctx, path, stop); !errors.Is(err, ErrOpen) {
		t.Fatalf("got %q and %v while the file is open", text, err)
	}
	text, err := Read(t.Context(), path, func() {
		_, _ = file.WriteString(" and the rest")
		must(t, file.Close())
	})
	if text != "half and the rest" || err != nil {
		t.Errorf("got %q and %v", text, err)
	}
}

// The events are all that a reader has if another user owns the file.
func TestEventsAloneShowTheWriterAndTellARenameFromARewrite(t *testing.T) {
	folder := t.TempDir()
	path := filepath.Join(folder, "rules.yaml")
	must(t, os.WriteFile(path, nil, 0o600))
	var e events
	defer e.close()
	expect := func(what string, writer Writer, inPlace bool) {
		t.Helper()
		got := e.writer(path)
		gotInPlace, known := e.inPlace()
		if got != writer || (gotInPlace && known) != inPlace {
			t.Errorf("%s: the writer is %d, and in place is %v", what, got, gotInPlace && known)
		}
	}
	expect("at first", Unknown, false)

	file := begin(t, path)
	must(t, os.WriteFile(path+".other", nil, 0o600))
	expect("during a rewrite", Open, true)
	must(t, file.Close())
	expect("after a rewrite", Closed, true)

	must(t, os.Rename(path+".other", path))
	expect("after a rename", Unknown, false)

	must(t, os.Remove(path))
	file = begin(t, path)
	expect("while it is made anew", Open, true)
	must(t, file.Close())

	// A hard link is written through another folder, as a file that is mounted into a container is.
	link := filepath.Join(t.TempDir(), "link")
	must(t, os.Link(path, link))
	file = begin(t, link)
	expect("during a rewrite from elsewhere", Open, true)
	must(t, file.Close())
	expect("after a rewrite from elsewhere", Closed, true)
}
