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

// The soak test is divided into equal periods. Usage grows during the first period, while the
// sidecars' history fills. So the test compares the last period with the second.
const (
	periods          = 5
	samplesPerPeriod = 24
	// allowedGrowth is the largest ratio between those two periods that counts as noise.
	allowedGrowth = 1.15
)

func TestSoak(t *testing.T) {
	if *duration == 0 {
		t.Skip(`this test needs the -for flag; "make soak" runs it`)
	}
	period := *duration / periods
	c := newCluster(t, "--trim-after", (period / 8).String(), "--history", (period / 2).String())
	memory := &gauge{name: "the sidecars' memory, in MB"}
	goroutines := &gauge{name: "the sidecars' goroutines"}
	files := &gauge{name: "the sidecars' open files"}
	disk := &gauge{name: "the disk use of delayer's streams on one server, in MB"}

	load := startLoad(c)
	defer load.stop()
	started := time.Now()
	for sample := 1; sample <= periods*samplesPerPeriod; sample++ {
		rig.SleepUntil(started.Add(time.Duration(sample) * period / samplesPerPeriod))
		memory.add(c.sumMetric("process_resident_memory_bytes") / 1e6)
		goroutines.add(c.sumMetric("go_goroutines"))
		files.add(c.sumMetric("process_open_fds"))
		disk.add(c.diskBytes() / 1e6)
	}
	load.finishAndAudit()

	for _, g := range []*gauge{memory, goroutines, files, disk} {
		medians := g.medians()
		t.Logf("%s, as the median of each %v: %.0f", g.name, period, medians)
		second := medians[1]
		last := medians[periods-1]
		if last > allowedGrowth*second {
			t.Errorf("%s: grew from %.0f in the second period to %.0f in the last", g.name, second, last)
		}
	}
}

// gauge is the samples of one resource's usage, in the order in which they were taken.
type gauge struct {
	name    string
	samples []float64
}

func (g *gauge) add(sample float64) {
	g.samples = append(g.samples, sample)
}

// medians returns the median of each period's samples.
func (g *gauge) medians() []float64 {
	var medians []float64
	for samples := range slices.Chunk(g.samples, samplesPerPeriod) {
		sorted := slices.Sorted(slices.Values(samples))
		medians = append(medians, sorted[samplesPerPeriod/2])
	}
	return medians
}

// sumMetric returns the sum of a Prometheus metric over all the sidecars.
func (c *cluster) sumMetric(metric string) float64 {
	c.t.Helper()
	var sum float64
	for _, address := range c.httpAddresses {
		c.retry("a sidecar reports "+metric, func(ctx context.Context) error {
			value, err := readMetric(ctx, address, metric)
			if err != nil {
				return err
			}
			sum += value
			return nil
		})
	}
	return sum
}

// readMetric fetches the value of a metric that has no labels.
func readMetric(ctx context.Context, address, metric string) (float64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer func() { _ = response.Body.Close() }()
	// If the body ends before the metric's line, Sscan reports the error.
	body, _ := io.ReadAll(response.Body)
	_, afterName, _ := strings.Cut(string(body), "\n"+metric+" ")
	var value float64
	_, err = fmt.Sscan(afterName, &value)
	return value, err
}

// diskBytes returns the size of the files of delayer's streams on the first server.
func (c *cluster) diskBytes() float64 {
	var total float64
	storeDir := filepath.Join(c.dir, c.servers[0].name)
	// The server creates and deletes files during the walk, so errors are expected and ignored.
	_ = filepath.WalkDir(storeDir, func(path string, entry fs.DirEntry, err error) error {
		isDelayerFile := err == nil && !entry.IsDir() && strings.Contains(path, "DELAYER")
		if isDelayerFile {
			if info, err := entry.Info(); err == nil {
				total += float64(info.Size())
			}
		}
		return nil
	})
	return total
}
