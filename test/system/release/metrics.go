package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"

	"github.com/nats-delayer/delayer/internal/ops/metrics"
)

// metricLines scrapes a reading that leaves nothing out. Its strings are empty, so a label that has a value has a fixed one.
func metricLines(ctx context.Context) (lines []string, _ error) {
	var reading metrics.Reading
	fill(reflect.ValueOf(&reading).Elem())
	reply := httptest.NewRecorder()
	metrics.Handler(func(context.Context) metrics.Reading { return reading }).ServeHTTP(reply, httptest.NewRequestWithContext(ctx, http.MethodGet, "/metrics", nil))
	if reply.Code != http.StatusOK {
		return nil, fmt.Errorf("scraping the metrics: %s", reply.Body)
	}
	for line := range strings.Lines(reply.Body.String()) {
		if strings.HasPrefix(line, "# TYPE delayer_") {
			lines = append(lines, strings.TrimSpace(strings.TrimPrefix(line, "# TYPE ")))
		} else if series, _, _ := strings.Cut(line, " "); strings.HasPrefix(series, "delayer_") && strings.Contains(series, "{") {
			lines = append(lines, strings.ReplaceAll(series, `=""`, ""))
		}
	}
	return lines, nil
}

// fill gives each pointer a value, and each slice an element.
func fill(v reflect.Value) {
	if !v.CanSet() {
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i))
		}
	default:
	}
}
