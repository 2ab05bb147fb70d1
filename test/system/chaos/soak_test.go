//go:build unix

package chaos

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	// A soak is in fifths. In the first the histories fill, and the last must use no more than the second, but for noise.
	fifths, samplesEach = 5, 24
	noise               = 1.15
)

func TestSoak(t *testing.T) {
	if *duration == 0 {
		t.Skip(`"make soak" runs it`)
	}
	fifth := *duration / fifths
	c := newCluster(t, "--trim-after", (fifth / 8).String(), "--history", (fifth / 2).String())
	gauges := []struct {
		name    string
		read    func() float64
		samples []float64
	}{
		{name: "the sidecars' memory, MB", read: func() float64 { return c.sumOf("process_resident_memory_bytes") / 1e6 }},
		{name: "their goroutines", read: func() float64 { return c.sumOf("go_goroutines") }},
		{name: "their open files", read: func() float64 { return c.sumOf("process_open_fds") }},
		{name: "the disk of delayer's streams on one server, MB", read: func() float64 { return c.diskUsed() / 1e6 }},
	}
	c.underLoad(*perSecond, func() {
		for i, started := 1, time.Now(); i <= fifths*samplesEach; i++ {
			rig.Until(started.Add(time.Duration(i) * fifth / samplesEach))
			for g := range gauges {
				gauges[g].samples = append(gauges[g].samples, gauges[g].read())
			}
		}
	})
	for _, g := range gauges {
		var medians []float64
		for samples := range slices.Chunk(g.samples, samplesEach) {
			slices.Sort(samples)
			medians = append(medians, samples[samplesEach/2])
		}
		if t.Logf("%s, the median of each %v: %.0f", g.name, fifth, medians); medians[fifths-1] > noise*medians[1] {
			t.Errorf("it grows: %s", g.name)
		}
	}
}

func (c *cluster) sumOf(metric string) (sum float64) {
	c.T.Helper()
	for _, site := range c.sites {
		c.persist("a sidecar gives "+metric, func(ctx context.Context) error {
			request := rig.Must(http.NewRequestWithContext(ctx, http.MethodGet, "http://"+site+"/metrics", nil))(c.T)
			request.Close = true
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				return err
			}
			defer func() { _ = response.Body.Close() }()
			text, _ := io.ReadAll(response.Body) // what is cut short has no such line
			_, rest, _ := strings.Cut(string(text), "\n"+metric+" ")
			var value float64
			_, err = fmt.Sscan(rest, &value)
			sum += value
			return err
		})
	}
	return sum
}

func (c *cluster) diskUsed() (bytes float64) {
	_ = filepath.WalkDir(filepath.Join(c.dir, c.servers[0].name), func(path string, entry fs.DirEntry, err error) error {
		// Files come and go meanwhile.
		if err == nil && !entry.IsDir() && strings.Contains(path, "DELAYER") {
			if info, err := entry.Info(); err == nil {
				bytes += float64(info.Size())
			}
		}
		return nil
	})
	return bytes
}
