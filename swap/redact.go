package swap

import (
	"errors"
	"slices"
	"strings"
	"unicode"

	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// redactor keeps the text of one message's body out of what is logged and stored about that message. It
// changes nothing in a dry run, whose result shows the body anyway.
type redactor struct {
	chain *Chain
	// scheduledBody is the body before any processor changed it.
	scheduledBody []byte
	// inShadow is set for the copy that the shadow steps see. Otherwise they have no part in the text.
	inShadow bool
}

// failure returns a processor's error as one line.
func (r redactor) failure(msg *Message, err error) string {
	text := err.Error()
	if foreign, ok := errors.AsType[*processing.ForeignError](err); ok && !msg.DryRun {
		written := foreign.Error()
		concealed := processing.Conceal(problem.Clip(written, maxFailureBytes), r.scheduledBody, msg.Body)
		text = strings.ReplaceAll(text, written, concealed)
	}
	return problem.Line(text, maxFailureBytes)
}

// refusal returns the reason why a message may not go to the subject that a processor gave it.
func (r redactor) refusal(msg *Message, refusal *problem.Error) string {
	return strings.ReplaceAll(refusal.Text, problem.Quote(msg.Subject), problem.Quote(r.target(msg)))
}

// target returns a message's subject, with * for each token that may come from a body.
//
// An expression can change a value past recognition. So if the chain computes a subject, a token is shown
// only if the scheduled subject or the config file has it.
func (r redactor) target(msg *Message) string {
	if msg.DryRun {
		return msg.Subject
	}
	known := strings.Split(msg.ScheduledFor, ".")
	computed := false
	steps := r.chain.live
	if r.inShadow {
		steps = r.chain.steps
	}
	for _, s := range steps {
		if route, ok := s.processor.(router); ok && s.origin == localBuiltin {
			known = append(known, strings.FieldsFunc(s.config, isOutsideToken)...)
			computed = computed || route.Computes()
		}
	}

	subject := problem.Clip(msg.Subject, names.MaxTargetBytes)
	tokens := strings.Split(subject, ".")
	// Conceal leaves every dot in place.
	concealed := strings.Split(processing.Conceal(subject, r.scheduledBody, msg.Body), ".")
	for i, token := range tokens {
		if token != "" && !slices.Contains(known, token) && (computed || concealed[i] != token) {
			tokens[i] = processing.Concealed
		}
	}
	return strings.Join(tokens, ".")
}

func isOutsideToken(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsNumber(r) && !strings.ContainsRune("-_$", r)
}
