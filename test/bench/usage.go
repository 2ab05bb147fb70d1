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

// usage is how many bytes of memory and disk a testbed uses.
type usage struct {
	// schedulerMemory is the resident size of the scheduler's process, and totalMemory that of all.
	schedulerMemory float64
	totalMemory     float64
	disk            float64
}

func measureUsage(bed *testbed, p natsScheduler) (u usage, err error) {
	for _, process := range bed.processes {
		size, err := process.residentBytes()
		if err != nil {
			return u, err
		}
		u.totalMemory += size
		if process == p.process() {
			u.schedulerMemory = size
		}
	}
	u.disk, err = directoryBytes(bed.dir)
	return u, err
}

func directoryBytes(dir string) (size float64, err error) {
	err = filepath.Walk(dir, func(_ string, file fs.FileInfo, err error) error {
		if err == nil && file.Mode().IsRegular() {
			size += float64(file.Size())
		}
		// The server may remove a file during the walk.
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

// cpuTime returns the user and system time that the process has used so far.
func (p *process) cpuTime() (time.Duration, error) {
	const tick = 10 * time.Millisecond // Linux's USER_HZ
	stat, err := p.procFile("stat")
	if err != nil {
		return 0, err
	}
	// The fields are counted from the end of the program's name, because that can contain spaces.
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
