package metrics

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

const prefix = "delayer_"

// sink takes each label as a name followed by its value.
type sink chan<- prometheus.Metric

func (to sink) gauge(name, help string, value float64, labels ...string) {
	to.send(name, help, prometheus.GaugeValue, value, labels)
}

func (to sink) counter(name, help string, value uint64, labels ...string) {
	to.send(name, help, prometheus.CounterValue, float64(value), labels)
}

func (to sink) send(name, help string, kind prometheus.ValueType, value float64, labels []string) {
	named := prometheus.Labels{}
	for label := range slices.Chunk(labels, 2) {
		named[label[0]] = strings.ToValidUTF8(label[1], "?")
	}
	to <- prometheus.MustNewConstMetric(prometheus.NewDesc(prefix+name, help, nil, named), kind, value)
}

func oneIf(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}
