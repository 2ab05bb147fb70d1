package streams

import "errors"

// ErrOtherLimits means that the streams do not have the limits that a Layout's Budget asks for. Its text is
// written to be followed by the budget.
var ErrOtherLimits = errors.New("the streams' limits do not match --max-bytes")
