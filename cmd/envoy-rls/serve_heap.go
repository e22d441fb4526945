package main

import (
	"math"
	"os"
	"runtime/debug"
)

// Every gRPC call leaves some kilobytes of garbage, so with a small heap the
// collector would by default run dozens of times a second. With a heap full of
// counters, it would let the process double. So it is told to wait for half as
// much garbage as there is in use, as if heapFloor more were in use.
const (
	gcPercent = 50
	heapFloor = 128 << 20
)

// paceCollector returns memory that must be kept alive. It is never touched,
// so the system gives it no pages. Whoever sets GOGC gets that pace instead.
func paceCollector() []byte {
	if os.Getenv("GOGC") != "" {
		return nil
	}
	debug.SetGCPercent(gcPercent)
	// GOMEMLIMIT is meant for real memory, and would count the floor.
	debug.SetMemoryLimit(min(debug.SetMemoryLimit(-1), math.MaxInt64-heapFloor) + heapFloor)
	return make([]byte, heapFloor)
}
