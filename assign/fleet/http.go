package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	// moveTimeout is long enough for the next owner to load tens of millions of messages.
	moveTimeout  = time.Minute
	maxBodyBytes = 1 << 10
)

// reconfigured is the reply to a move that succeeded. Users' programs read its JSON.
type reconfigured struct {
	Instance   string `json:"instance"`
	Indexes    []int  `json:"indexes"`
	GivenUp    []int  `json:"given_up"`
	Gained     []int  `json:"gained"`
	Partitions []int  `json:"partitions"`
	Version    uint64 `json:"version"`
	DryRun     bool   `json:"dry_run,omitempty"`
}

// statusOfCode gives the HTTP status for an error code. Any other error is a 503.
var statusOfCode = map[string]int{
	problem.BadValue:          http.StatusBadRequest,
	assignment.CodeOutOfRange: http.StatusBadRequest,
	assignment.CodeIndexHeld:  http.StatusConflict,
	assignment.CodeReplaced:   http.StatusConflict,
	assignment.CodeUnfinished: http.StatusGatewayTimeout,
}

// ReconfigureHandler serves POST /reconfigure/{index}, which moves this instance to other indexes.
// currentMember returns the instance's member, or nil while the instance is starting or stopping.
//
// ReconfigureHandler is for the sidecar, and is not part of the public API.
func ReconfigureHandler(_ private.Key, currentMember func() *Member) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /reconfigure/{index}", func(w http.ResponseWriter, r *http.Request) {
		deadline := time.Now().Add(moveTimeout + time.Second)
		body, readErr := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))

		// The server's own timeouts suit quick replies, and a move can take much longer. They are
		// extended only now, so that they still apply to reading the body.
		controller := http.NewResponseController(w)
		_ = controller.SetWriteDeadline(deadline)
		_ = controller.SetReadDeadline(deadline)

		if readErr != nil {
			writeError(w, badOptions(readErr))
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), moveTimeout)
		defer cancel()
		reply, err := reconfigure(ctx, currentMember(), r, body)
		if err != nil {
			writeError(w, err)
			return
		}
		writeJSON(w, http.StatusOK, reply)
	})
	return http.NewCrossOriginProtection().Handler(mux)
}

// reconfigure carries out a request whose body has been read. The member may be nil.
func reconfigure(ctx context.Context, m *Member, r *http.Request, body []byte) (reconfigured, error) {
	indexes, err := assignment.ParseIndexes(r.PathValue("index"))
	if err != nil {
		return reconfigured{}, err
	}
	options, err := parseMoveOptions(r.URL.RawQuery, body)
	if err != nil {
		return reconfigured{}, err
	}
	if m == nil || m.Plan().Member(m.id) == nil {
		return reconfigured{}, errors.New("this instance is starting or stopping, and changed nothing; try again")
	}
	if !m.store.connected() {
		return reconfigured{}, errors.New("this instance is not connected to nats-server, and changed nothing; try again")
	}

	move := assignment.Move{Instance: m.id, Indexes: indexes, Swap: options[swapOption]}
	var outcome assignment.Outcome
	if options[dryRunOption] {
		outcome, err = m.store.Try(ctx, move)
	} else {
		outcome, err = m.store.Apply(ctx, move)
	}
	if err != nil {
		return reconfigured{}, err
	}

	reply := reconfigured{
		Instance:   m.id,
		Indexes:    indexes,
		GivenUp:    []int{},
		Gained:     []int{},
		Partitions: outcome.After.Share(m.id),
		Version:    outcome.After.Version,
		DryRun:     options[dryRunOption],
	}
	for _, transfer := range outcome.Transfers() {
		switch m.id {
		case transfer.From:
			reply.GivenUp = append(reply.GivenUp, transfer.Partition)
		case transfer.To:
			reply.Gained = append(reply.Gained, transfer.Partition)
		}
	}
	return reply, nil
}

func writeError(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable
	code := "unavailable"
	var refusal *problem.Error
	if errors.As(err, &refusal) && statusOfCode[refusal.Code] != 0 {
		status = statusOfCode[refusal.Code]
		code = refusal.Code
	}
	writeJSON(w, status, map[string]string{"code": code, "error": err.Error()})
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // An error means that the client has gone.
}
