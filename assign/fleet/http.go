package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	// movePatience outlasts the load of tens of millions of messages.
	movePatience = time.Minute
	maxFormBytes = 1 << 10
)

// reconfigured is the answer to a move. Its field names are a promise to users' programs.
type reconfigured struct {
	Instance   string `json:"instance"`
	Indexes    []int  `json:"indexes"`
	GivenUp    []int  `json:"given_up"`
	Gained     []int  `json:"gained"`
	Partitions []int  `json:"partitions"`
	Version    uint64 `json:"version"`
	DryRun     bool   `json:"dry_run,omitempty"`
}

var statuses = map[string]int{
	codeOutOfRange: http.StatusBadRequest, problem.BadValue: http.StatusBadRequest,
	codeHeld: http.StatusConflict, codeReplaced: http.StatusConflict, codeUnfinished: http.StatusGatewayTimeout,
}

// Reconfigure serves POST /reconfigure/{index}. member returns nil while the instance is not running.
func Reconfigure(member func() *Member) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /reconfigure/{index}", func(w http.ResponseWriter, r *http.Request) {
		// The server's own limits are for quick answers.
		control, deadline := http.NewResponseController(w), time.Now().Add(movePatience+time.Second)
		r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
		formErr := r.ParseForm()
		_, _ = control.SetWriteDeadline(deadline), control.SetReadDeadline(deadline)
		ctx, stop := context.WithTimeout(r.Context(), movePatience)
		defer stop()
		if formErr != nil {
			refuse(w, problem.New(problem.BadValue, "%v; the request takes only swap=true and dry_run=true", formErr))
		} else if reply, err := reconfigure(ctx, member(), r); err != nil {
			refuse(w, err)
		} else {
			respond(w, http.StatusOK, reply)
		}
	})
	return http.NewCrossOriginProtection().Handler(mux)
}

func reconfigure(ctx context.Context, m *Member, r *http.Request) (reconfigured, error) {
	indexes, err := ParseIndexes(r.PathValue("index"))
	if err != nil {
		return reconfigured{}, err
	}
	switches := map[string]bool{"swap": false, "dry_run": false}
	for given := range r.Form {
		name, value := strings.ReplaceAll(strings.ToLower(given), "-", "_"), strings.ToLower(r.Form.Get(given))
		on, err := strconv.ParseBool(value)
		if _, known := switches[name]; !known || err != nil && value != "" {
			return reconfigured{}, problem.New(problem.BadValue, "%s is not understood; the request takes only swap=true and dry_run=true", problem.Quote(given+"="+value))
		}
		switches[name] = on || value == ""
	}
	if m == nil || m.Plan().Seat(m.id) == nil {
		return reconfigured{}, errors.New("this instance is starting or stopping, and changed nothing; try again")
	}
	if !m.store.js.Conn().IsConnected() {
		return reconfigured{}, errors.New("this instance is not connected to nats-server, and changed nothing; try again")
	}
	apply := m.store.Apply
	if switches["dry_run"] {
		apply = m.store.Try
	}
	o, err := apply(ctx, Move(m.id, indexes, switches["swap"]))
	if err != nil {
		return reconfigured{}, err
	}
	reply := reconfigured{
		Instance: m.id, Indexes: indexes, GivenUp: []int{}, Gained: []int{}, Partitions: o.After.Share(m.id), Version: o.After.Version, DryRun: switches["dry_run"],
	}
	for _, t := range o.Transfers() {
		switch m.id {
		case t.From:
			reply.GivenUp = append(reply.GivenUp, t.Partition)
		case t.To:
			reply.Gained = append(reply.Gained, t.Partition)
		}
	}
	return reply, nil
}

func refuse(w http.ResponseWriter, err error) {
	status, body := http.StatusServiceUnavailable, map[string]string{"code": "unavailable", "error": err.Error()}
	if refusal := (*problem.Error)(nil); errors.As(err, &refusal) && statuses[refusal.Code] != 0 {
		status, body["code"] = statuses[refusal.Code], refusal.Code
	}
	respond(w, status, body)
}

func respond[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the asker has gone
}
