package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
)

// profile starts CPU profiles of the sidecar and the server for some seconds, if -profiles is set.
func (bed *testbed) profile(ctx context.Context, phase string, seconds int) {
	if bed.peerName != delayerName {
		return
	}
	bed.profiling.Wait()
	for program, address := range bed.profilers {
		bed.profiling.Go(func() {
			profile, err := httpGet(ctx, fmt.Sprintf("http://%s/debug/pprof/profile?seconds=%d", address, seconds))
			if err == nil {
				name := bed.workload.name + phase + "-" + program + ".prof"
				err = os.WriteFile(filepath.Join(bed.options.profileDir, name), profile, 0o600)
			}
			if err != nil {
				fmt.Fprintln(os.Stderr, "bench: no profile:", err)
			}
		})
	}
}

func httpGet(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	return httpDo(request)
}

// httpDo makes a request, and returns the body of the response. Any status but 200 is an error.
func httpDo(request *http.Request) ([]byte, error) {
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, errors.New(response.Status)
	}
	return io.ReadAll(response.Body)
}
