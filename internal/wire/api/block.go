package api

import "time"

// The verbs of blocks.
const (
	Block      = "block"
	Unblock    = "unblock"
	ListBlocks = "list-blocks"
)

// The results of Block and Unblock. Unblock may also give NotFound.
const (
	Blocked   = "blocked"
	Unblocked = "unblocked"
)

// MaxMatches is how many of a key's readings a BlockInfo has at most.
const MaxMatches = 16

// BlockRequest blocks an ID on the request's subject, or a tag on every subject. The reply is a
// BlockReply.
type BlockRequest struct {
	ID  string `json:"id,omitempty"`
	Tag string `json:"tag,omitempty"`
	// For is how long the block lasts. If it is empty, the block lasts until it is lifted.
	For string `json:"for,omitempty"`
	// RequestID makes the bucket ignore a repeat of the request within its duplicate window.
	RequestID string `json:"request_id,omitempty"`
}

// BlockReply describes the block that was stored.
type BlockReply struct {
	Result  string    `json:"result"`
	Key     string    `json:"key"`
	Expires time.Time `json:"expires,omitzero"`
	// Lifted has the other spellings that were deleted, because they would have outlasted the block.
	Lifted []string `json:"lifted,omitempty"`
}

// UnblockRequest lifts every spelling of the block of an ID or a tag, or deletes one key. The reply is
// an UnblockReply.
type UnblockRequest struct {
	ID  string `json:"id,omitempty"`
	Tag string `json:"tag,omitempty"`
	Key string `json:"key,omitempty"`
	// RequestID is as in BlockRequest.
	RequestID string `json:"request_id,omitempty"`
}

// UnblockReply names the keys that were deleted.
type UnblockReply struct {
	Result string   `json:"result"`
	Lifted []string `json:"lifted,omitempty"`
}

// ListBlocksRequest asks for one page of the blocks. The reply is a ListBlocksReply.
type ListBlocksRequest struct {
	Limit int    `json:"limit,omitempty"`
	After string `json:"after,omitempty"` // the Next of the previous page
}

// ListBlocksReply is one page of blocks, oldest first. Next is empty on the last page. Any page may be
// short or empty.
type ListBlocksReply struct {
	Blocks []BlockInfo `json:"blocks"`
	Next   string      `json:"next,omitempty"`
}

// BlockInfo describes one key under "block.".
type BlockInfo struct {
	Key string `json:"key"`
	// Matches has what the key blocks. If it is empty, Problem says why, and gives the fix.
	Matches []BlockMatch `json:"matches,omitempty"`
	Problem string       `json:"problem,omitempty"`
	Since   time.Time    `json:"since"`
	Expires time.Time    `json:"expires,omitzero"`
}

// BlockMatch is a tag on every subject, or else an ID on one subject.
type BlockMatch struct {
	Tag     string `json:"tag,omitempty"`
	Subject string `json:"subject,omitempty"`
	ID      string `json:"id,omitempty"`
}
