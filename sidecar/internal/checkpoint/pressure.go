package checkpoint

import "sync/atomic"

// Pressure says how urgent it is to free storage.
type Pressure uint32

const (
	// StorageAmple lets each checkpoint live for TrimAfter.
	StorageAmple Pressure = iota
	// StorageScarce has each checkpoint free what it makes needless at once.
	StorageScarce
	// StorageLow also has checkpoints written as soon as they could free anything.
	StorageLow
)

// StorageUsage is the latest that the instance has seen of the storage. It is safe for concurrent use.
type StorageUsage struct {
	lastSeq      atomic.Uint64
	logNearLimit atomic.Bool
	pressure     atomic.Uint32
	// cramped is set from when a checkpoint has kept failing for its size, until storage is no longer low.
	cramped atomic.Bool
}

// SetLog stores the log's last sequence, and whether the log is near a limit. It reports whether the
// second has changed, in which case the partitions should be woken.
func (u *StorageUsage) SetLog(lastSeq uint64, nearLimit bool) (changed bool) {
	u.lastSeq.Store(lastSeq)
	return u.logNearLimit.Swap(nearLimit) != nearLimit
}

// SetPressure reports whether the pressure has changed, in which case the partitions should be woken.
func (u *StorageUsage) SetPressure(pressure Pressure) (changed bool) {
	if pressure != StorageLow {
		u.cramped.Store(false)
	}
	return Pressure(u.pressure.Swap(uint32(pressure))) != pressure
}

func (u *StorageUsage) currentPressure() Pressure {
	if u.logNearLimit.Load() {
		return StorageLow
	}
	return Pressure(u.pressure.Load())
}
