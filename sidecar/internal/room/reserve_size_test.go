package room

import (
	"testing"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
)

func TestOnlyTheRoomThatOthersTakeShrinksTheBallast(t *testing.T) {
	r := reserve{fullSize: BallastBytes, held: &pile{}, capacity: 2 << 20}
	if size := r.size(&streams.Usage{}); size != 1<<20 {
		t.Errorf("with a capacity of 2 MiB, the ballast has %d bytes", size)
	}
	r.keptAtRefusal = 46 << 20
	if size := r.size(&streams.Usage{}); size != BallastBytes {
		t.Errorf("beside 46 MiB of dead letters, the ballast has %d bytes", size)
	}
}
