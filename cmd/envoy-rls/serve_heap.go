package main

// heapFloor makes the collector wait as if this much more were in use. Every
// gRPC call leaves some kilobytes of garbage, so with a small heap it would run
// dozens of times a second. Unlike a high GOGC, a floor does not multiply a
// heap that is full of counters.
const heapFloor = 48 << 20

// raiseHeapFloor returns memory that must be kept alive. It is never touched,
// so the system gives it no pages.
func raiseHeapFloor() []byte { return make([]byte, heapFloor) }
