// Package wire reads and writes protobuf messages field by field.
//
// Envoy copies header bytes into string fields unchecked, and the generated
// decoders reject a whole message for one byte of invalid UTF-8. As Envoy lets
// a failed call through, that byte would switch every limit off.
package wire

import (
	"iter"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
)

// A Tag is a field's number and wire type, written number<<3 | type. A known
// number with another type is an unknown field, as it is to generated code.
type Tag uint64

// Protobuf's wire types.
const (
	Varint  = 0
	Fixed64 = 1
	Bytes   = 2
)

// The fields of a map entry. Other pairs of strings are numbered alike.
const (
	Key   = 1<<3 | Bytes
	Value = 2<<3 | Bytes
)

// A Field is one occurrence of a field in a message.
type Field struct {
	Tag   Tag
	Uint  uint64 // of a Varint or Fixed64
	Bytes []byte // part of the message, not a copy
}

// A Decoder reads a message and those nested in it. After the first fault it
// finds no more fields, so callers check Err once, at the end.
type Decoder struct {
	Err error
}

// Fields yields the fields of msg in the order they were written.
func (d *Decoder) Fields(msg []byte) iter.Seq[Field] {
	return func(yield func(Field) bool) {
		var f Field
		for rest := msg; len(rest) > 0; {
			if rest = d.next(rest, &f); d.Err != nil || !yield(f) {
				return
			}
		}
	}
}

func (d *Decoder) next(msg []byte, f *Field) (rest []byte) {
	number, kind, n := protowire.ConsumeTag(msg)
	if n >= 0 {
		msg = msg[n:]
		*f = Field{Tag: Tag(protowire.EncodeTag(number, kind))}
		switch kind {
		case protowire.BytesType:
			f.Bytes, n = protowire.ConsumeBytes(msg)
		case protowire.VarintType:
			f.Uint, n = protowire.ConsumeVarint(msg)
		case protowire.Fixed64Type:
			f.Uint, n = protowire.ConsumeFixed64(msg)
		default:
			n = protowire.ConsumeFieldValue(number, kind, msg)
		}
	}
	if n < 0 {
		d.Err = protowire.ParseError(n)
		return nil
	}
	return msg[n:]
}

// Find follows path through nested messages and returns the bytes at its end,
// or nil. Of a field written twice it takes the last.
func (d *Decoder) Find(msg []byte, path ...Tag) []byte {
	for _, tag := range path {
		var found []byte
		for f := range d.Fields(msg) {
			if f.Tag == tag {
				found = f.Bytes
			}
		}
		msg = found
	}
	return msg
}

// Pair returns the Key and Value of msg.
func (d *Decoder) Pair(msg []byte) (key, value []byte) {
	for f := range d.Fields(msg) {
		switch f.Tag {
		case Key:
			key = f.Bytes
		case Value:
			value = f.Bytes
		}
	}
	return key, value
}

// Lookup returns the value of key in the map that is field tag of msg.
func (d *Decoder) Lookup(msg []byte, tag Tag, key string) (value []byte, ok bool) {
	for f := range d.Fields(msg) {
		if f.Tag != tag {
			continue
		}
		if k, v := d.Pair(f.Bytes); string(k) == key {
			return v, true
		}
	}
	return nil, false
}

// Text returns b as a string without copying it, so that all the strings of a
// message share one allocation. The message must never be written to again.
func Text(b []byte) string {
	return unsafe.String(unsafe.SliceData(b), len(b)) //nolint:gosec // See above.
}

// An Encoder appends fields to Buf.
type Encoder struct {
	Buf []byte
}

// Uint writes a varint field.
func (e *Encoder) Uint(tag Tag, v uint64) {
	e.varint(uint64(tag))
	e.varint(v)
}

// Float writes a double field.
func (e *Encoder) Float(tag Tag, v float64) {
	e.varint(uint64(tag))
	e.Buf = protowire.AppendFixed64(e.Buf, math.Float64bits(v))
}

// String writes a string field. Invalid UTF-8, for which the receiver would
// reject the message, becomes U+FFFD.
func (e *Encoder) String(tag Tag, s string) {
	if !utf8.ValidString(s) {
		s = strings.ToValidUTF8(s, string(utf8.RuneError))
	}
	e.Uint(tag, uint64(len(s)))
	e.Buf = append(e.Buf, s...)
}

// Begin opens a nested message, or a string that the caller appends to Buf.
// Pass the result to End.
func (e *Encoder) Begin(tag Tag) (start int) {
	e.Uint(tag, 0)
	return len(e.Buf)
}

// End closes what Begin opened. Begin left one byte for the length, which is
// nearly always enough; otherwise the contents move up.
func (e *Encoder) End(start int) {
	size := len(e.Buf) - start
	if size < 0x80 {
		e.Buf[start-1] = byte(size)
		return
	}
	e.widen(start, size)
}

func (e *Encoder) widen(start, size int) {
	length := protowire.AppendVarint(make([]byte, 0, 10), uint64(size))
	e.Buf = slices.Replace(e.Buf, start-1, start, length...)
}

func (e *Encoder) varint(v uint64) {
	if v < 0x80 {
		e.Buf = append(e.Buf, byte(v))
		return
	}
	e.Buf = protowire.AppendVarint(e.Buf, v)
}
