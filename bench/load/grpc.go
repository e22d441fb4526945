package load

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	initialWindow   = 65535
	receiveWindow   = 16 << 20 // as Envoy's
	headerTableSize = 4096
	messagePrefix   = 5 // a compression flag and a length
)

// grpc speaks unary gRPC over HTTP/2. A request must fit one frame, 16 KiB.
type grpc struct {
	framer  *http2.Framer
	decoder *hpack.Decoder
	verdict func(message []byte) Verdict

	// The first header block fills the server's table; later ones refer to it.
	headers, laterHeaders []byte

	streams    map[uint32]stream
	nextID     uint32
	maxStreams int
	sendWindow int
	received   uint32 // bytes not yet given back to the server's window
	statusOK   bool   // the last header block held grpc-status 0
	data       []byte
}

type stream struct {
	call    Call
	partial []byte // the start of a reply that spans frames
}

func newGRPC(buffer *bufio.ReadWriter, target Target) *grpc {
	g := &grpc{
		framer:     http2.NewFramer(buffer, buffer),
		verdict:    target.Verdict,
		streams:    map[uint32]stream{},
		nextID:     1,
		maxStreams: math.MaxInt,
		sendWindow: initialWindow,
	}
	g.framer.SetReuseFrames()
	g.decoder = hpack.NewDecoder(headerTableSize, func(field hpack.HeaderField) {
		g.statusOK = g.statusOK || field.Name == "grpc-status" && field.Value == "0"
	})
	g.headers, g.laterHeaders = headerBlocks(target)
	_, _ = buffer.WriteString(http2.ClientPreface)
	_ = g.framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: receiveWindow})
	_ = g.framer.WriteWindowUpdate(0, receiveWindow)
	return g
}

// headerBlocks encodes the headers that Envoy sends, twice over.
func headerBlocks(target Target) (first, later []byte) {
	scheme := "http"
	if target.TLS != nil {
		scheme = "https"
	}
	fields := []hpack.HeaderField{
		{Name: ":method", Value: "POST"},
		{Name: ":scheme", Value: scheme},
		{Name: ":path", Value: target.Method},
		{Name: ":authority", Value: "ratelimit"},
		{Name: "te", Value: "trailers"},
		{Name: "grpc-timeout", Value: strconv.FormatInt(target.Deadline.Milliseconds(), 10) + "m"},
		{Name: "content-type", Value: "application/grpc"},
		{Name: "x-envoy-internal", Value: "true"},
		{Name: "x-forwarded-for", Value: "192.0.2.1"},
	}
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	encode := func() []byte {
		block.Reset()
		for _, field := range fields {
			_ = encoder.WriteField(field)
		}
		return bytes.Clone(block.Bytes())
	}
	return encode(), encode()
}

func (g *grpc) write(call Call, request []byte) bool {
	size := messagePrefix + len(request)
	if size > g.sendWindow || len(g.streams) >= g.maxStreams {
		return false
	}
	g.data = append(binary.BigEndian.AppendUint32(append(g.data[:0], 0), uint32(len(request))), request...)
	_ = g.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: g.nextID, BlockFragment: g.headers, EndHeaders: true})
	_ = g.framer.WriteData(g.nextID, true, g.data)
	g.streams[g.nextID] = stream{call: call}
	g.headers = g.laterHeaders
	g.sendWindow -= size
	g.nextID += 2
	return true
}

func (g *grpc) read() (Call, bool, error) {
	frame, err := g.framer.ReadFrame()
	switch frame := frame.(type) {
	case *http2.HeadersFrame:
		g.statusOK = false
		if _, err = g.decoder.Write(frame.HeaderBlockFragment()); err == nil {
			err = g.decoder.Close()
		}
		if err == nil && frame.StreamEnded() {
			return g.end(frame.StreamID, g.statusOK)
		}
	case *http2.DataFrame:
		err = g.readData(frame)
	case *http2.RSTStreamFrame:
		return g.end(frame.StreamID, false)
	case *http2.WindowUpdateFrame:
		if frame.StreamID == 0 {
			g.sendWindow += int(frame.Increment)
		}
	case *http2.SettingsFrame:
		if limit, ok := frame.Value(http2.SettingMaxConcurrentStreams); ok {
			g.maxStreams = int(limit)
		}
		if !frame.IsAck() {
			err = g.framer.WriteSettingsAck()
		}
	case *http2.PingFrame:
		err = g.framer.WritePing(true, frame.Data)
	case *http2.GoAwayFrame:
		err = fmt.Errorf("the server sent GOAWAY: %v %q", frame.ErrCode, frame.DebugData())
	}
	return Call{}, false, err
}

func (g *grpc) readData(frame *http2.DataFrame) error {
	if s, ok := g.streams[frame.StreamID]; ok {
		reply := frame.Data()
		if s.partial != nil {
			reply = append(s.partial, reply...)
		}
		if len(reply) >= messagePrefix && len(reply) == messagePrefix+int(binary.BigEndian.Uint32(reply[1:])) {
			s.call.Verdict = g.verdict(reply[messagePrefix:])
		} else {
			s.partial = bytes.Clone(reply)
		}
		g.streams[frame.StreamID] = s
	}
	if g.received += frame.Length; g.received < receiveWindow/2 {
		return nil
	}
	increment := g.received
	g.received = 0
	return g.framer.WriteWindowUpdate(0, increment)
}

func (g *grpc) end(id uint32, succeeded bool) (Call, bool, error) {
	s, open := g.streams[id]
	delete(g.streams, id)
	if !succeeded {
		s.call.Verdict = Failed
	}
	return s.call, open, nil
}
