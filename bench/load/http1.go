package load

import (
	"bufio"
	"net/http"
)

// http1 speaks HTTP/1.1, one call at a time.
type http1 struct {
	buffer *bufio.ReadWriter
	call   Call
	busy   bool
}

func (h *http1) write(call Call, request []byte) bool {
	if h.busy {
		return false
	}
	h.call, h.busy = call, true
	_, _ = h.buffer.Write(request)
	return true
}

func (h *http1) read() (Call, bool, error) {
	response, err := http.ReadResponse(h.buffer.Reader, nil)
	if err != nil {
		return Call{}, false, err
	}
	switch response.StatusCode {
	case http.StatusOK:
		h.call.Verdict = Admitted
	case http.StatusTooManyRequests:
		h.call.Verdict = Refused
	}
	h.busy = false
	return h.call, true, response.Body.Close() // which reads the body to its end
}
