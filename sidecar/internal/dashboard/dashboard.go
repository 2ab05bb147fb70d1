// Package dashboard serves the web page, and answers the page's requests. It does not decide who
// may see the page; package httpguard does.
//
// [Handler] is the HTTP side, and lasts as long as the instance. [Backend] answers the requests,
// and lasts as long as the service that it calls.
//
// The page is made of plain JavaScript modules in web/, which are served as they are. Their types
// are written in comments, and "make check" checks them.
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

	"github.com/nats-delayer/delayer/internal/wire/api"
)

const (
	maxRequestBytes = 128 << 10
	// replyTimeout is the deadline of a request's connection. It is longer than request.Timeout.
	replyTimeout = 15 * time.Second
	// securityPolicy lets the page load only its own files, and keeps any text from becoming markup.
	securityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
		"require-trusted-types-for 'script'; trusted-types 'none'"
)

//go:embed web/*.html web/*.svg web/css web/js/*.js web/js/views
var web embed.FS

// contentTypes replaces the operating system's table of types. That table can be wrong about these
// extensions, and then a browser refuses to run the page.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// AnswerFunc answers one request of the page. The target is the subject that the request is about,
// or is empty.
type AnswerFunc func(ctx context.Context, verb, target string, body []byte) ([]byte, *api.Error)

// Handler serves the page at /, and its files and requests under /ui/.
func Handler(answer AnswerFunc) http.Handler {
	requests := &requestHandler{answer: answer}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		serveFile(w, r, "index.html")
	})
	mux.HandleFunc("GET /ui/{file...}", func(w http.ResponseWriter, r *http.Request) {
		serveFile(w, r, r.PathValue("file"))
	})
	mux.Handle("POST /ui/ask/{verb}", requests)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", securityPolicy)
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
	_, _ = w.Write(content) // This fails only if the browser has gone.
}

// requestHandler reads the page's requests, and writes the replies.
type requestHandler struct {
	answer AnswerFunc
}

func (h *requestHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// A form on another site cannot send this type, even from a browser that does not say where a
	// request comes from.
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if mediaType != "application/json" {
		refuse(w, http.StatusUnsupportedMediaType, "bad_request", "send JSON, with Content-Type: application/json")
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	var tooLarge *http.MaxBytesError
	if errors.As(err, &tooLarge) {
		refuse(w, http.StatusRequestEntityTooLarge, "too_large",
			fmt.Sprintf("the request is over %d bytes", maxRequestBytes))
		return
	}
	if err != nil {
		refuse(w, http.StatusRequestTimeout, "bad_request", "the request did not arrive whole")
		return
	}

	connection := http.NewResponseController(w)
	deadline := time.Now().Add(replyTimeout)
	_ = connection.SetReadDeadline(deadline)
	_ = connection.SetWriteDeadline(deadline)
	reply, failure := h.answer(r.Context(), r.PathValue("verb"), r.URL.Query().Get("subject"), body)
	if failure != nil {
		// The HTTP status stays 200, and the body has the real one. Otherwise every typo in a search
		// would show as an error in the browser's console.
		status, _ := strconv.Atoi(failure.Status)
		reply, _ = json.Marshal(refusal{Status: status, Error: failure}) // Strings and numbers always encode.
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(reply)
}

// refusal is the body of the reply to a request that failed.
type refusal struct {
	Status int        `json:"status"`
	Error  *api.Error `json:"refused"`
}

// refuse answers a request that never reached the backend.
func refuse(w http.ResponseWriter, status int, code, text string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(refusal{Status: status, Error: &api.Error{Code: code, Text: text}})
}
