//go:build unix

package httpguard

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
)

func TestInstancesThatStartTogetherGetOneToken(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "token")
	tokens := make([]string, 8)
	errs := make([]error, len(tokens))
	var starts sync.WaitGroup
	for i := range tokens {
		starts.Go(func() { tokens[i], errs[i] = LoadToken(path) })
	}
	starts.Wait()
	if err := errors.Join(errs...); err != nil || len(slices.Compact(tokens)) != 1 || len(tokens[0]) < 26 {
		t.Fatalf("got the tokens %q, and %v", tokens, err)
	}
	if files, _ := os.ReadDir(filepath.Dir(path)); len(files) != 1 {
		t.Errorf("the folder has %v", files)
	}
}

func TestATokenThatAnotherUserCouldKnowIsRefused(t *testing.T) {
	spoilers := map[string]func(path string) error{
		"readable": func(path string) error { return os.Chmod(path, 0o640) },
		"empty":    func(path string) error { return os.WriteFile(path, []byte("\uFEFF\r\n"), 0o600) },
		"huge":     func(path string) error { return os.Truncate(path, maxTokenFileBytes+1) },
		"link": func(path string) error {
			return errors.Join(os.Rename(path, path+".real"), os.Symlink(path+".real", path))
		},
	}
	if os.Geteuid() == 0 {
		spoilers["another's"] = func(path string) error { return os.Chown(path, 54321, 54321) }
	}
	for name, spoil := range spoilers {
		path := filepath.Join(t.TempDir(), "token")
		_, err := LoadToken(path)
		if err := errors.Join(err, spoil(path)); err != nil {
			t.Fatal(err)
		}
		if _, err := LoadToken(path); err == nil {
			t.Errorf("%s: the file was accepted", name)
		}
	}
}
