package metrics

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"time"
)

// A connection carries one request with no body. That needs only net/http's reading and writing
// of messages, and its server would add 150 kB to the binary.

const (
	maxHeaderBytes = 12 << 10
	readTimeout    = 5 * time.Second
	writeTimeout   = 15 * time.Second
	// A socket that is closed with unread input sends a reset, which can overtake the reply.
	// So a client gets this long, and this many bytes more, to close first.
	lingerTime  = 500 * time.Millisecond
	lingerBytes = 256 << 10
)

const plainText = "text/plain; charset=utf-8"

// reply is the answer to a request.
type reply struct {
	status      int
	contentType string
	body        []byte
}

// routes has the handler of each path.
type routes map[string]func() reply

func textReply(status int, text string) reply { return reply{status, plainText, []byte(text + "\n")} }

func refusal(status int) reply { return textReply(status, http.StatusText(status)) }

// answer serves a connection's request. It calls asked once that has been read.
func (rs routes) answer(conn net.Conn, asked func()) {
	_ = conn.SetReadDeadline(time.Now().Add(readTimeout))
	header := &io.LimitedReader{R: conn, N: maxHeaderBytes}
	request, err := http.ReadRequest(bufio.NewReader(header))
	var r reply
	switch {
	case err == nil:
		asked()
		r = rs.replyTo(request)
	case header.N == maxHeaderBytes: // it has sent nothing
		return
	case header.N == 0:
		r = refusal(http.StatusRequestHeaderFieldsTooLarge)
	default:
		r = refusal(http.StatusBadRequest)
	}
	if r.write(conn, request) == nil {
		linger(conn)
	}
}

func (rs routes) replyTo(request *http.Request) reply {
	switch handle := rs[request.URL.Path]; {
	case handle == nil:
		return refusal(http.StatusNotFound)
	case request.Method != http.MethodGet && request.Method != http.MethodHead:
		return refusal(http.StatusMethodNotAllowed)
	default:
		return handle()
	}
}

// write sends the reply to a request, which is nil if it could not be read.
func (r reply) write(conn net.Conn, request *http.Request) error {
	response := http.Response{
		StatusCode: r.status, ProtoMajor: 1, ProtoMinor: 1, Request: request, Close: true,
		Header: http.Header{
			"Allow": {"GET, HEAD"}, "Content-Type": {r.contentType}, "Date": {time.Now().UTC().Format(http.TimeFormat)},
		},
		ContentLength: int64(len(r.body)), Body: io.NopCloser(bytes.NewReader(r.body)),
	}
	_ = conn.SetWriteDeadline(time.Now().Add(writeTimeout))
	out := bufio.NewWriter(conn)
	if err := response.Write(out); err != nil {
		return err
	}
	return out.Flush()
}

func linger(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok && tcp.CloseWrite() == nil {
		_ = conn.SetReadDeadline(time.Now().Add(lingerTime))
		_, _ = io.CopyN(io.Discard, conn, lingerBytes)
	}
}
