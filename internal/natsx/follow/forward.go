package follow

// Which is Query.
//
//go:fix inline
type Which = Query

// Gotten is StoredMessage.
//
//go:fix inline
type Gotten = StoredMessage

// Description is ConsumerDescription.
//
//go:fix inline
const Description = ConsumerDescription
