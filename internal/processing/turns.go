package processing

import (
	"fmt"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// MaxRateKeys is how many keys one rate limit can track at once.
const MaxRateKeys = 1 << 20

// ErrTooManyKeys is the failure of a rate limit that has no room for a new key.
var ErrTooManyKeys = fmt.Errorf("over %d keys are being limited at once", MaxRateKeys)

// Turns gets one message its turns at the rate limits.
type Turns interface {
	// Take reserves a turn for the message at a key, which is given as its hash. If it reports false, the message must
	// wait, and will be offered again when its turn has come. isSubjects is set if the limit has no key
	// expression.
	Take(rate model.Rate, key uint64, isSubjects bool) (ok bool, err error)
}
