package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// usage is what a stage takes of the machine, in bytes.
type usage struct {
	// holder and all are the resident size of the scheduler's own process, and of all together.
	holder, all float64
	disk        float64
}

func (s *stage) usage(p resident) (u usage, err error) {
	for _, process := range s.processes {
		size, err := process.residentBytes()
		if err != nil {
			return u, err
		}
		if u.all += size; process == p.holder() {
			u.holder = size
		}
	}
	u.disk, err = directoryBytes(s.dir)
	return u, err
}

func directoryBytes(dir string) (size float64, err error) {
	err = filepath.Walk(dir, func(_ string, file fs.FileInfo, err error) error {
		if err == nil && file.Mode().IsRegular() {
			size += float64(file.Size())
		}
		// The server removes files as it goes.
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	return size, err
}

func (p *process) residentBytes() (float64, error) {
	statm, err := p.procFile("statm")
	if err != nil {
		return 0, err
	}
	pages, err := strconv.ParseFloat(strings.Fields(statm)[1], 64)
	return pages * float64(os.Getpagesize()), err
}

// cpuTime is the user and system time so far.
func (p *process) cpuTime() (time.Duration, error) {
	const tick = 10 * time.Millisecond // Linux's USER_HZ
	stat, err := p.procFile("stat")
	if err != nil {
		return 0, err
	}
	// The fields are counted from the end of the program's name, which can hold spaces.
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	user, userErr := strconv.Atoi(fields[11])
	system, systemErr := strconv.Atoi(fields[12])
	return time.Duration(user+system) * tick, errors.Join(userErr, systemErr)
}

func (p *process) procFile(name string) (string, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.cmd.Process.Pid, name))
	if err != nil {
		return "", fmt.Errorf("measuring a process: Linux's /proc is %w", errNotInstalled)
	}
	return string(text), nil
}
