package httpguard

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// maxTokenFileBytes limits the size of a token's file.
const maxTokenFileBytes = 1 << 10

// LoadToken returns the token in a file. If there is no such file, it first writes a random token to
// one that only this user can read. It refuses a file whose token another user could know.
func LoadToken(path string) (string, error) {
	token, err := readToken(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return token, err
	}
	if err := writeToken(path); err != nil {
		return "", err
	}
	return readToken(path)
}

func readToken(path string) (string, error) {
	const fix = "delete it, and a new token is made at the next start"
	info, err := os.Lstat(path)
	switch {
	case err != nil:
		return "", err
	case !info.Mode().IsRegular() || info.Size() > maxTokenFileBytes:
		return "", fmt.Errorf("%s is not a plain file of at most %d bytes; %s", path, maxTokenFileBytes, fix)
	case !isPrivate(info):
		return "", fmt.Errorf("%s is open to another user; %s", path, fix)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(strings.TrimPrefix(string(content), "\uFEFF"))
	if token == "" {
		return "", fmt.Errorf("%s is empty; %s", path, fix)
	}
	return token, nil
}

// writeToken creates the file, unless another process does so first. The file appears whole, so
// that instances which start together agree on one token.
func writeToken(path string) error {
	folder := filepath.Dir(path)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(folder, ".token-") // Its mode is 0600.
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	_, err = fmt.Fprintln(draft, rand.Text())
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
