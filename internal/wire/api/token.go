package api

import (
	"regexp"
	"strings"
)

// Attempt makes a cancel or a move one of several tries at the same change. With it, a caller can
// store the change in the log itself, and still learn the result.
//
// The first release refuses a request that has these fields, and changes nothing. The client relies
// on that.
type Attempt struct {
	// Token is a random text that all the tries share. The log stores only the first of them.
	Token string `json:"token,omitempty" suggest:"no"`
	// Step is StepCheck or StepResult. If it is empty, the sidecar stores the change.
	Step string `json:"step,omitempty" suggest:"no"`
}

// The steps of an Attempt. Neither stores anything.
const (
	// StepCheck only checks the request. The reply's result is Checked.
	StepCheck = "check"
	// StepResult asks for the result of an entry that the caller has stored.
	StepResult = "result"
)

// Checked is the result of a StepCheck.
const Checked = "checked"

// tokenPrefix has a hyphen, which no instance's ID has. So no instance takes such an ask for its own.
const tokenPrefix = "token-"

var validToken = regexp.MustCompile(`^[A-Za-z0-9_-]{16,64}$`)

// IsToken reports whether a text can be an Attempt's token.
func IsToken(text string) bool { return validToken.MatchString(text) }

// AskFor returns the value of Delayer-Ask, and of Nats-Msg-Id, in the entry that has a token.
func AskFor(token string) string { return tokenPrefix + token }

// TokenOf is the reverse of AskFor. It reports false for any other ask.
func TokenOf(ask string) (string, bool) {
	token, found := strings.CutPrefix(ask, tokenPrefix)
	return token, found && IsToken(token)
}
