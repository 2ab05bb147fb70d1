//go:build !linux && !windows

package whole

func probe(string) Writer { return Unknown }
