package api

// NoneStarted is the first problem in the status of a deployment whose instances all fail to start. The counts in
// such a status mean nothing. "delayer doctor" and "delayer status" recognize it by these words.
const NoneStarted = "no instance has been able to start, so nothing is delivered and the counts are unknown"
