package migrate

import (
	"fmt"
	"io"
	"os"

	"github.com/nats-delayer/delayer/internal/wire/codec"
)

// spool keeps the pages of an export in a temporary file that only its owner can read. One goroutine
// calls newSpool, add for each page, eachPage, and remove.
type spool struct {
	file *os.File
	// sizes has the size of each page in the file.
	sizes []int
}

func newSpool() (*spool, error) {
	file, err := os.CreateTemp("", "delayer-export-*")
	if err != nil {
		return nil, errSpool(err)
	}
	// Where an open file can lose its name, not even a crash leaves the bodies behind.
	_ = os.Remove(file.Name())
	return &spool{file: file}, nil
}

func (s *spool) add(page *codec.ExportPage) error {
	size, err := s.file.Write(codec.EncodeExportPage(page))
	if err != nil {
		return errSpool(err)
	}
	s.sizes = append(s.sizes, size)
	return nil
}

func (s *spool) eachPage(visit func(*codec.ExportPage) error) error {
	if _, err := s.file.Seek(0, io.SeekStart); err != nil {
		return errSpool(err)
	}
	for _, size := range s.sizes {
		encoded := make([]byte, size)
		if _, err := io.ReadFull(s.file, encoded); err != nil {
			return errSpool(err)
		}
		page, err := codec.DecodeExportPage(encoded)
		if err != nil {
			return fmt.Errorf("the temporary file %w", err)
		}
		if err := visit(page); err != nil {
			return err
		}
	}
	return nil
}

func (s *spool) remove() {
	_ = s.file.Close()
	_ = os.Remove(s.file.Name()) // This fails if newSpool could remove the name.
}

func errSpool(err error) error {
	return fmt.Errorf("--tag needs a temporary file for the messages; set TMPDIR to a folder with room for them: %w", err)
}
