package codec

import "github.com/nats-delayer/delayer/internal/wire/model"

var retryKeysFormat = format{magic: "DLYA", version: firstVersion}

// EncodeRetryKeys returns the page that has the keys of a history page's retries. They must be sorted.
func EncodeRetryKeys(keys []model.RetryKey) []byte {
	w := retryKeysFormat.writer(8 * len(keys))
	var last model.RetryKey
	writeList(w, keys, func(key model.RetryKey) {
		w.uint(uint64(key - last))
		last = key
	})
	return retryKeysFormat.frame(w)
}

// DecodeRetryKeys decodes what EncodeRetryKeys returned.
func DecodeRetryKeys(data []byte) ([]model.RetryKey, error) {
	r, err := retryKeysFormat.open(data)
	if err != nil {
		return nil, err
	}
	var last model.RetryKey
	keys := readList(r, func() model.RetryKey {
		last += model.RetryKey(r.uint())
		return last
	})
	return keys, r.finish()
}
