package httpguard

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestOnlyLoopbackOrTheTokenGetsThrough(t *testing.T) {
	loopback, everywhere := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 7420}, &net.TCPAddr{IP: net.IPv6zero, Port: 7420}
	for _, c := range []struct {
		listening                  net.Addr
		token, host, authorization string
		want                       int
	}{
		{loopback, "", "127.0.0.1:7420", "", 200}, {loopback, "", "LocalHost", "", 200}, {loopback, "", "[::1]:7420", "", 200},
		{loopback, "", "rebound.example:7420", "", 403}, {loopback, "", "localhost.example", "", 403}, {everywhere, "", "localhost:7420", "", 403},
		{everywhere, "s3\n", "delayer.example", "bearer s3", 200}, {everywhere, "s3", "delayer.example", "Basic OnMz", 200},
		{everywhere, "s3", "delayer.example", "Bearer s", 401}, {everywhere, "s3", "delayer.example", "s3", 401}, {loopback, "s3", "localhost", "", 401},
	} {
		request, recorder := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", nil), httptest.NewRecorder()
		request.Host = c.host
		request.Header.Set("Authorization", c.authorization)
		if Protect(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), c.listening, c.token).ServeHTTP(recorder, request); recorder.Code != c.want {
			t.Errorf("%+v: got %d", c, recorder.Code)
		}
	}
}
