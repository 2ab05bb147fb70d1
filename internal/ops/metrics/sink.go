package metrics

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// namePrefix comes before the name of every metric.
const namePrefix = "delayer_"

// sink sends the metrics of one scrape to the Prometheus registry. Its methods take labels as pairs
// of a name and a value.
type sink chan<- prometheus.Metric

func (s sink) gauge(name, help string, value float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(describe(name, help, labels), prometheus.GaugeValue, value)
}

func (s sink) counter(name, help string, value uint64, labels ...string) {
	s <- prometheus.MustNewConstMetric(describe(name, help, labels), prometheus.CounterValue, float64(value))
}

func (s sink) histogram(name, help string, count uint64, sum float64, buckets map[float64]uint64) {
	s <- prometheus.MustNewConstHistogram(describe(name, help, nil), count, sum, buckets)
}

func describe(name, help string, labelPairs []string) *prometheus.Desc {
	labels := prometheus.Labels{}
	for pair := range slices.Chunk(labelPairs, 2) {
		// A value may come from a user, and Prometheus refuses one that is not valid UTF-8.
		labels[pair[0]] = strings.ToValidUTF8(pair[1], "?")
	}
	return prometheus.NewDesc(namePrefix+name, help, nil, labels)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
