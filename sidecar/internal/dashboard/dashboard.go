// Package dashboard serves the web page, and passes its requests on. It does not decide who may see it.
//
// The page is plain JavaScript modules in web/, served as they are. Their types are in comments, which "make check" checks.
package dashboard

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"strconv"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

const (
	maxRequestBytes = 128 << 10
	maxRequests     = 32
	// replyTime outlasts the service's own limit on a request.
	replyTime = 15 * time.Second
	// The page loads only its own files, and no text can become markup in it.
	policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)

//go:embed web/*.html web/*.svg web/css web/js/*.js web/js/views
var web embed.FS

// The system's own table can be wrong about these, and then a browser will not run the page.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml",
}

// backend answers one of the page's requests. target is the subject that it is about, if any.
type backend func(ctx context.Context, verb, target string, body []byte) ([]byte, *api.Error)

// Handler serves the page at /, and all that it needs under /ui/.
func Handler(answer backend) http.Handler {
	mux, inHand := http.NewServeMux(), semaphore.NewWeighted(maxRequests)
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { serveFile(w, r, "index.html") })
	mux.HandleFunc("GET /ui/{file...}", func(w http.ResponseWriter, r *http.Request) { serveFile(w, r, r.PathValue("file")) })
	mux.HandleFunc("POST /ui/ask/{verb}", func(w http.ResponseWriter, r *http.Request) {
		if !inHand.TryAcquire(1) {
			refuse(w, http.StatusServiceUnavailable, "busy", fmt.Sprintf("the dashboard has %d requests in hand, and changed nothing; try again", maxRequests))
			return
		}
		defer inHand.Release(1)
		ask(w, r, answer)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", policy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

func serveFile(w http.ResponseWriter, r *http.Request, name string) {
	content, err := fs.ReadFile(web, "web/"+name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", contentTypes[path.Ext(name)])
	_, _ = w.Write(content) // the asker has gone
}

func ask(w http.ResponseWriter, r *http.Request, answer backend) {
	// No form can send this type, even from a browser that does not say where a request comes from.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		refuse(w, http.StatusUnsupportedMediaType, "bad_request", "send JSON, with Content-Type: application/json")
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if tooLong := (*http.MaxBytesError)(nil); errors.As(err, &tooLong) {
		refuse(w, http.StatusRequestEntityTooLarge, "too_large", fmt.Sprintf("the request is over %d bytes", maxRequestBytes))
		return
	} else if err != nil {
		refuse(w, http.StatusRequestTimeout, "bad_request", "the request did not arrive whole")
		return
	}
	control, deadline := http.NewResponseController(w), time.Now().Add(replyTime)
	_, _ = control.SetReadDeadline(deadline), control.SetWriteDeadline(deadline)
	reply, failure := answer(r.Context(), r.PathValue("verb"), r.URL.Query().Get("subject"), body)
	if failure != nil {
		// The request itself went well, so a typo in a search is no error in the browser's console.
		status, _ := strconv.Atoi(failure.Status)
		reply, _ = json.Marshal(refusal{Status: status, Error: failure}) // strings always encode
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(reply)
}

type refusal struct {
	Status int        `json:"status"`
	Error  *api.Error `json:"refused"`
}

func refuse(w http.ResponseWriter, status int, code, text string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(refusal{Status: status, Error: &api.Error{Code: code, Text: text}})
}
