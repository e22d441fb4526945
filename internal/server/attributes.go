package server

import (
	"cmp"
	"iter"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/envoy-rls/envoy-rls/internal/server/wire"
)

// The fields of CheckRequest and its parts that mappings draw on.
const (
	checkAttributes = 1<<3 | wire.Bytes

	attributesSource        = 1<<3 | wire.Bytes
	attributesRequest       = 4<<3 | wire.Bytes
	attributesExtensions    = 10<<3 | wire.Bytes
	attributesMetadata      = 11<<3 | wire.Bytes
	attributesRouteMetadata = 13<<3 | wire.Bytes

	peerAddress   = 1<<3 | wire.Bytes
	peerPrincipal = 4<<3 | wire.Bytes
	addressSocket = 1<<3 | wire.Bytes
	socketIP      = 2<<3 | wire.Bytes

	requestHTTP    = 2<<3 | wire.Bytes
	httpMethod     = 2<<3 | wire.Bytes
	httpHeaders    = 3<<3 | wire.Bytes
	httpPath       = 4<<3 | wire.Bytes
	httpHost       = 5<<3 | wire.Bytes
	httpScheme     = 6<<3 | wire.Bytes
	httpRawHeaders = 13<<3 | wire.Bytes

	headerMapEntry = 1<<3 | wire.Bytes
	headerRawValue = 3<<3 | wire.Bytes

	metadataNamespaces = 1<<3 | wire.Bytes
)

// A checkRequest is a CheckRequest as a [mapping.Request]. Envoy sends every
// header and a mapping needs few, so it decodes only what it is asked for.
type checkRequest struct {
	wire.Decoder
	attributes  []byte
	http        []byte
	trustedHops int
}

func (r *checkRequest) open(msg []byte, trustedHops int) {
	r.attributes = r.Find(msg, checkAttributes)
	r.http = r.Find(r.attributes, attributesRequest, requestHTTP)
	r.trustedHops = trustedHops
}

func (r *checkRequest) extension(key string) string {
	value, _ := r.Lookup(r.attributes, attributesExtensions, key)
	return wire.Text(value)
}

func (r *checkRequest) Header(name string) (string, bool) {
	// These have fields of their own, which survive the filter's allowed_headers.
	switch name {
	case ":method":
		return r.httpField(httpMethod)
	case ":path":
		return r.httpField(httpPath)
	case ":authority":
		return r.httpField(httpHost)
	case ":scheme":
		return r.httpField(httpScheme)
	}
	for value := range r.headers(name) {
		return value, true
	}
	return "", false
}

func (r *checkRequest) httpField(tag wire.Tag) (string, bool) {
	value := r.Find(r.http, tag)
	return wire.Text(value), len(value) > 0
}

// headers yields a header's values: one for each line if the filter has
// encode_raw_headers, and otherwise one, which Envoy has joined with commas.
func (r *checkRequest) headers(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if value, ok := r.Lookup(r.http, httpHeaders, name); ok {
			yield(wire.Text(value))
			return
		}
		for f := range r.Fields(r.Find(r.http, httpRawHeaders)) {
			if f.Tag != headerMapEntry {
				continue
			}
			key, value := r.Pair(f.Bytes)
			if string(key) == name && !yield(cmp.Or(wire.Text(r.Find(f.Bytes, headerRawValue)), wire.Text(value))) {
				return
			}
		}
	}
}

// RemoteAddress returns the earliest trusted entry of X-Forwarded-For. If there
// are too few, or it is no address, then like Envoy it returns the peer's.
func (r *checkRequest) RemoteAddress() string {
	if r.trustedHops > 0 {
		forwarded := strings.Join(slices.Collect(r.headers("x-forwarded-for")), ",")
		if addr, err := netip.ParseAddr(fromRight(forwarded, r.trustedHops)); err == nil {
			return addr.WithZone("").String()
		}
	}
	return wire.Text(r.Find(r.attributes, attributesSource, peerAddress, addressSocket, socketIP))
}

// fromRight returns the nth item from the end of a comma-separated list, or "".
func fromRight(list string, n int) string {
	for ; n > 1 && list != ""; n-- {
		list = list[:max(strings.LastIndexByte(list, ','), 0)]
	}
	return strings.TrimSpace(list[strings.LastIndexByte(list, ',')+1:])
}

func (r *checkRequest) Principal() string {
	return wire.Text(r.Find(r.attributes, attributesSource, peerPrincipal))
}

// Metadata looks in the request's dynamic metadata, and then in the route's.
func (r *checkRequest) Metadata(namespace string, path []string) string {
	for _, source := range [...]wire.Tag{attributesMetadata, attributesRouteMetadata} {
		fields, _ := r.Lookup(r.Find(r.attributes, source), metadataNamespaces, namespace)
		var value []byte
		for _, key := range path {
			value, _ = r.Lookup(fields, structField, key)
			fields = r.Find(value, valueStruct)
		}
		if text := r.scalar(value); text != "" {
			return text
		}
	}
	return ""
}

// scalar returns a google.protobuf.Value as text, or "" if it is not a scalar.
// A token's claim is often a number, and dropping it would lift the limit.
func (r *checkRequest) scalar(value []byte) string {
	for f := range r.Fields(value) {
		switch f.Tag {
		case valueString:
			return wire.Text(f.Bytes)
		case valueNumber:
			return strconv.FormatFloat(math.Float64frombits(f.Uint), 'f', -1, 64)
		case valueBool:
			return strconv.FormatBool(f.Uint != 0)
		}
	}
	return ""
}
