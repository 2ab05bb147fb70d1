package migrate

import (
	"io"
	"os"
	"path/filepath"
	"strings"
)

// IsPipeOrDevice reports whether a path has to be written in place, because it must not be
// replaced. That includes /dev/stdout even when it leads to a regular file.
func IsPipeOrDevice(path string) bool {
	if strings.HasPrefix(path, "/dev/std") || strings.HasPrefix(path, "/dev/fd/") {
		return true
	}
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular()
}

// WriteInPlace opens an existing pipe or device, and passes it to write.
func WriteInPlace(path string, write func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	if err := write(file); err != nil {
		_ = file.Close()
		return err
	}
	return file.Close()
}

// WriteAtomically passes a temporary file to write, and renames the file to path once it is on the
// disk. So a failure leaves an earlier file of that name as it was.
func WriteAtomically(path string, write func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".partial-*")
	if err != nil {
		return err
	}
	err = writeAndClose(file, write)
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		// If the file cannot be removed, its name and its missing last line show that it is partial.
		_ = os.Remove(file.Name())
	}
	return err
}

func writeAndClose(file *os.File, write func(io.Writer) error) error {
	err := write(file)
	if err == nil {
		err = file.Sync()
	}
	if err != nil {
		_ = file.Close()
		return err
	}
	return file.Close()
}
