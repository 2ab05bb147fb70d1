//go:build !linux

package whole

// events knows nothing on a system without inotify.
type events struct{}

func (*events) writer(string) Writer { return Unknown }

func (*events) inPlace() (inPlace, known bool) { return false, false }

func (*events) close() {}
