package connect

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxSecretBytes limits the size of a key or certificate file, in case the path is wrong.
const maxSecretBytes = 1 << 20

const fileScheme = "file://"

// secret is a key, a JWT or a certificate, either in a file or given literally. A file is read
// again for each connection attempt, so that rotated credentials take effect without a restart.
type secret struct {
	path    string
	literal string
}

func secretFile(path string) secret {
	return secret{path: strings.TrimPrefix(path, fileScheme)}
}

// secretOrFile takes value as the secret itself if it begins with prefix and no file has that name.
// Otherwise it takes value as a path.
func secretOrFile(value, prefix string) secret {
	_, err := os.Stat(value)
	if err != nil && strings.HasPrefix(value, prefix) {
		return secret{literal: value}
	}
	return secretFile(value)
}

// String says where the secret comes from, without revealing it.
func (s secret) String() string {
	if s.literal != "" {
		return "the flag's value"
	}
	return s.path
}

func (s secret) read() ([]byte, error) {
	if s.literal != "" {
		return []byte(s.literal), nil
	}
	file, err := os.Open(s.path)
	// The path is hidden here, because nats.go also logs this error from its background reconnects.
	if err != nil && secretPattern.MatchString(s.path) {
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
		return nil, fmt.Errorf("%s is over 1 MiB, which is too large for a key or a certificate; check the path", s.path)
	}
	return normalizeText(content)
}

// normalizeText undoes what editors and shells do to a file. It converts UTF-16 and line endings,
// and removes a byte order mark, indentation and blank lines.
func normalizeText(content []byte) ([]byte, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	if err != nil {
		return nil, err
	}
	var normal []byte
	for line := range bytes.FieldsFuncSeq(decoded, func(r rune) bool { return r == '\r' || r == '\n' }) {
		line = bytes.TrimSpace(line)
		if len(line) > 0 {
			normal = append(normal, line...)
			normal = append(normal, '\n')
		}
	}
	return normal, nil
}
