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

// profile records the next seconds of the sidecar and the server, if -profiles asks for that.
func (s *stage) profile(ctx context.Context, phase string, seconds int) {
	if s.peerName != delayerName {
		return
	}
	s.profiling.Wait()
	for program, address := range s.profilers {
		s.profiling.Go(func() {
			profile, err := fetch(ctx, fmt.Sprintf("http://%s/debug/pprof/profile?seconds=%d", address, seconds))
			if err == nil {
				err = os.WriteFile(filepath.Join(s.profiles, s.name+phase+"-"+program+".prof"), profile, 0o600)
			}
			if err != nil {
				fmt.Fprintln(os.Stderr, "bench: no profile:", err)
			}
		})
	}
}

func fetch(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	return send(request)
}

func send(request *http.Request) ([]byte, error) {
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
