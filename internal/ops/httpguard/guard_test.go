package httpguard

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestOnlyLoopbackOrTheTokenGetsThrough(t *testing.T) {
	loopback := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 7420}
	everywhere := &net.TCPAddr{IP: net.IPv6zero, Port: 7420}
	answerOK := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	for _, c := range []struct {
		listening                  net.Addr
		token, host, authorization string
		want                       int
	}{
		{loopback, "", "127.0.0.1:7420", "", http.StatusOK},
		{loopback, "", "LocalHost", "", http.StatusOK},
		{loopback, "", "[::1]:7420", "", http.StatusOK},
		{loopback, "", "rebound.example:7420", "", http.StatusForbidden},
		{loopback, "", "localhost.example", "", http.StatusForbidden},
		{everywhere, "", "localhost:7420", "", http.StatusForbidden},
		{everywhere, "s3\n", "delayer.example", "bearer s3", http.StatusOK},
		{everywhere, "s3", "delayer.example", "Basic OnMz", http.StatusOK}, // ":s3" in base64
		{everywhere, "s3", "delayer.example", "Bearer s", http.StatusUnauthorized},
		{everywhere, "s3", "delayer.example", "s3", http.StatusUnauthorized},
		{loopback, "s3", "localhost", "", http.StatusUnauthorized},
	} {
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", nil)
		request.Host = c.host
		request.Header.Set("Authorization", c.authorization)
		response := httptest.NewRecorder()
		Protect(answerOK, c.listening, c.token).ServeHTTP(response, request)
		if response.Code != c.want {
			t.Errorf("%+v: got %d", c, response.Code)
		}
	}
}
