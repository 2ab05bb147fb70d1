package connect

import (
	"errors"
	"testing"
)

// Only the dialer is built, so nothing is looked up or connected to.
func TestALoginWithACommaOrASpaceIsRefusedWithoutBeingShown(t *testing.T) {
	for urls, isSplit := range map[string]bool{
		"nats://hunter,two@127.0.0.1:4222":                        true,
		"hunter,two@127.0.0.1":                                    true,
		"nats://hunter two@127.0.0.1":                             true,
		"nats://hun,ter,two@127.0.0.1":                            true,
		"nats://user:123,456@127.0.0.1":                           true,
		"nats://user:p@hunter,two@127.0.0.1":                      true,
		"nats://127.0.0.1:1,nats://hunter,two@127.0.0.1":          true,
		"nats://hunter%2Ctwo@127.0.0.1":                           false,
		"127.0.0.1:1,127.0.0.1:2":                                 false,
		"nats://127.0.0.1:1, nats://token@127.0.0.1:2":            false,
		"nats://token@127.0.0.1,token@127.0.0.2":                  false,
		"user:one@127.0.0.1:1,user:two@127.0.0.1:2,127.0.0.1:333": false,
	} {
		_, err := newDialer(Flags{Server: urls, NoContext: true})
		if errors.Is(err, errSplitLogin) != isSplit || err != nil && !isSplit {
			t.Errorf("%s: got %v", urls, err)
		}
	}
}
