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

// metricEntries scrapes the metrics of a reading in which every optional part is present. The
// reading's strings are empty, so any label value in the result is one that the code has fixed.
func metricEntries(ctx context.Context) ([]string, error) {
	var reading metrics.Reading
	fill(reflect.ValueOf(&reading).Elem())
	handler := metrics.Handler(func(context.Context) metrics.Reading { return reading })
	reply := httptest.NewRecorder()
	handler.ServeHTTP(reply, httptest.NewRequestWithContext(ctx, http.MethodGet, "/metrics", nil))
	if reply.Code != http.StatusOK {
		return nil, fmt.Errorf("scraping the metrics: %s", reply.Body)
	}

	var entries []string
	for line := range strings.Lines(reply.Body.String()) {
		series, _, _ := strings.Cut(line, " ")
		switch {
		case strings.HasPrefix(line, "# TYPE delayer_"):
			entries = append(entries, strings.TrimSpace(strings.TrimPrefix(line, "# TYPE ")))
		case strings.HasPrefix(series, "delayer_") && strings.Contains(series, "{"):
			entries = append(entries, strings.ReplaceAll(series, `=""`, ""))
		}
	}
	return entries, nil
}

// fill gives each pointer in a value something to point to, and each slice one element.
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
