package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
)

// figuresByPeer has the figures of every repeat of one workload. They all come from one invocation of
// the benchmark, so that the ratios between peers are fair.
type figuresByPeer map[string][]figures

// results has the figures by the name of their workload. The -keep file is its JSON.
type results map[string]figuresByPeer

// loadResults reads the -keep file, if there is one.
func loadResults(file string) (results, error) {
	r := results{}
	if file == "" {
		return r, nil
	}
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		// Write the file now, so that a bad path fails at once and not minutes later.
		return r, r.save(file)
	}
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &r); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return r, nil
}

// save writes the -keep file. It replaces the file in one step, so that an interrupt cannot damage it.
func (r results) save(file string) error {
	if file == "" {
		return nil
	}
	text, err := json.MarshalIndent(r, "", "\t")
	if err != nil {
		return err
	}
	if err := os.WriteFile(file+".new", append(text, '\n'), 0o644); err != nil {
		return err
	}
	return os.Rename(file+".new", file)
}

// samples regroups the figures by the cells of the table.
func (r results) samples() samples {
	s := samples{}
	for _, w := range workloads {
		for peer, all := range r[w.name] {
			for _, f := range all {
				for m, value := range f {
					if m != none {
						s[cell{m, peer}] = append(s[cell{m, peer}], value)
					}
				}
			}
		}
	}
	return s
}

// repeats says how often the workloads were repeated, and names those that had fewer repeats.
func (r results) repeats() string {
	most := 0
	for _, w := range workloads {
		most = max(most, len(r[w.name][delayerName]))
	}
	var fewer []string
	for _, w := range workloads {
		if count := len(r[w.name][delayerName]); count > 0 && count < most {
			fewer = append(fewer, fmt.Sprintf("%d of `%s`", count, w.name))
		}
	}
	if fewer == nil {
		return fmt.Sprint(most)
	}
	return fmt.Sprintf("%d (but %s)", most, strings.Join(fewer, ", "))
}
