package httpguard

import "net"

// Shut is a forwarder.
//
//go:fix inline
func Shut(listening net.Addr, token string) bool { return RefusesAll(listening, token) }

// patience and idleTime are forwarders for the table of limits: use requestTimeout and idleTimeout.
const (
	patience = requestTimeout
	idleTime = idleTimeout
)

var _, _ = patience, idleTime
