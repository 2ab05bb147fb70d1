package connect

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"sync"

	"github.com/nats-io/jsm.go/natscontext"
	"github.com/nats-io/nats.go"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxSecretBytes limits the size of a key, a certificate or a context, in case the path is wrong.
const maxSecretBytes = 1 << 20

var (
	filePattern = regexp.MustCompile(`^(?i:file)://`)
	// referencePattern matches the nats CLI's other ways to say where a secret is: env://NAME,
	// op://vault/item/field, nsc://operator/account/user and data:;base64,PAYLOAD.
	referencePattern = regexp.MustCompile(`^(?i:(env|op|nsc)://|data:[^,]*base64[^,]*,)`)
)

// secret is a key, a JWT or a certificate. A file is read again for each connection attempt, so that
// rotated credentials take effect without a restart. A reference is resolved, and a pipe is read, only once.
type secret struct {
	// source names the secret in an error, and never reveals it.
	source string
	load   func() ([]byte, error)
}

// secretAt takes a value as a reference, or else as a path. what names the setting, such as "creds".
func secretAt(what, value string) secret {
	if referencePattern.MatchString(value) {
		load := sync.OnceValues(func() ([]byte, error) { return resolve(what, value) })
		return secret{source: "what " + what + " refers to", load: load}
	}
	path := findFile(value)
	load := func() ([]byte, error) { return readFile(path) }
	if info, err := os.Stat(path); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		load = sync.OnceValues(load)
	}
	return secret{source: path, load: load}
}

// secretOrAt takes a value as the secret itself if it begins with prefix and no file has that name.
// Otherwise it is like secretAt.
func secretOrAt(what, value, prefix string) secret {
	if _, err := os.Stat(value); err == nil || !strings.HasPrefix(value, prefix) {
		return secretAt(what, value)
	}
	return secret{source: "the value of " + what, load: func() ([]byte, error) { return []byte(value), nil }}
}

// read returns the secret without what editors and shells do to a file: other line endings,
// indentation and blank lines.
func (s secret) read() ([]byte, error) {
	content, err := s.load()
	if err != nil {
		return nil, err
	}
	var normal []byte
	for line := range bytes.FieldsFuncSeq(content, func(r rune) bool { return r == '\r' || r == '\n' }) {
		line = bytes.TrimSpace(line)
		if len(line) > 0 {
			normal = append(normal, line...)
			normal = append(normal, '\n')
		}
	}
	return normal, nil
}

// textOf returns a password or a token. The value is that text itself, unless it is a reference or
// begins with file://.
func textOf(what, value string) (string, error) {
	if !referencePattern.MatchString(value) && !filePattern.MatchString(value) {
		return value, nil
	}
	content, err := secretAt(what, value).load()
	// A shell may have put the secret itself after file://, and a password can look like any path.
	if badPath, found := errors.AsType[*fs.PathError](err); found {
		return "", fmt.Errorf("cannot read the file that %s refers to: %w", what, badPath.Err)
	}
	return strings.TrimRight(string(content), "\r\n"), err
}

// resolve has natscontext fetch what a reference stands for. The library has no function for that, but
// it resolves a context's token in the same way as any other credential.
func resolve(what, reference string) ([]byte, error) {
	holder, err := natscontext.New("", false, natscontext.WithToken(reference))
	if err != nil {
		return nil, err
	}
	options, err := holder.NATSOptions()
	if err != nil {
		return nil, explainReference(what, reference, err)
	}
	var resolved nats.Options
	for _, apply := range options {
		if err := apply(&resolved); err != nil {
			return nil, err
		}
	}
	return decodeText([]byte(resolved.Token))
}

// findFile returns the path that a value names. Like the nats CLI it expands $VAR and a leading ~, but
// not if a file has the name as it stands.
func findFile(value string) string {
	path := filePattern.ReplaceAllString(value, "")
	if _, err := os.Stat(path); err == nil {
		return path
	}
	path = os.ExpandEnv(path)
	home, err := os.UserHomeDir()
	if rest, isInHome := strings.CutPrefix(path, "~"); isInHome && err == nil {
		return home + rest
	}
	return path
}

// readFile reads a small file of text. natscontext does not get to read files, because it neither
// limits their size nor accepts one that was saved on Windows.
func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	// The path is hidden here, because nats.go also logs this error from its background reconnects.
	if err != nil && looksSecret(path) {
		return nil, errSecretAsPath
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxSecretBytes+1))
	if err != nil {
		return nil, err
	}
	if len(content) > maxSecretBytes {
		return nil, fmt.Errorf("%s is over 1 MiB, which is too large for a key, a certificate or a context; check the path",
			path)
	}
	return decodeText(content)
}

// decodeText removes a byte order mark, and converts UTF-16.
func decodeText(content []byte) ([]byte, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	return decoded, err
}
