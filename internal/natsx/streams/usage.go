package streams

// Usage is what the log and the page store's two streams hold.
type Usage struct {
	Log, Bodies, Index Fill
	// Closed is set while the log is closed to publishers.
	Closed bool
}

// Fill is what one stream holds, and what it may hold. A limit of zero or less means that there is none.
type Fill struct {
	Stream          string
	Bytes, MaxBytes int64
	Msgs, MaxMsgs   int64
}
