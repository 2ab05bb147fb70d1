package whole

import (
	"errors"

	"golang.org/x/sys/windows"
)

// probe opens the file without sharing it with writers, and closes it at once.
func probe(path string) Writer {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return Unknown
	}
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_DELETE
	handle, err := windows.CreateFile(name, windows.GENERIC_READ, share, nil, windows.OPEN_EXISTING, 0, 0)
	switch {
	case err == nil:
		_ = windows.CloseHandle(handle)
		return Closed
	case errors.Is(err, windows.ERROR_SHARING_VIOLATION):
		return Open
	}
	return Unknown
}
