package main

import "bytes"

// Placeholders for the first and last four digits of a caller's number. They
// are as long as what replaces them, so a message can be encoded with them in it.
const (
	highDigits = "{hi}"
	lowDigits  = "{lo}"
)

// A template is an encoded request that lacks only its caller's number.
type template struct {
	message   []byte
	high, low []int // offsets of the placeholders
}

func newTemplate(message []byte) template {
	t := template{message: message}
	for i := range message {
		switch {
		case bytes.HasPrefix(message[i:], []byte(highDigits)):
			t.high = append(t.high, i)
		case bytes.HasPrefix(message[i:], []byte(lowDigits)):
			t.low = append(t.low, i)
		}
	}
	return t
}

// fill appends the request of one caller to dst.
func (t template) fill(dst []byte, caller uint32) []byte {
	start := len(dst)
	dst = append(dst, t.message...)
	writeDigits(dst[start:], t.high, caller/1e4)
	writeDigits(dst[start:], t.low, caller)
	return dst
}

// writeDigits writes the last four digits of n at each offset.
func writeDigits(message []byte, offsets []int, n uint32) {
	digits := [4]byte{'0' + byte(n/1000%10), '0' + byte(n/100%10), '0' + byte(n/10%10), '0' + byte(n%10)}
	for _, offset := range offsets {
		copy(message[offset:], digits[:])
	}
}
