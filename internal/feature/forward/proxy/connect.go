package proxy

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
)

func readConnect(in *bufio.Reader, out io.Writer) (host string, port uint16, err error) {
	request, err := http.ReadRequest(in)
	if err != nil {
		return "", 0, errors.Join(err, refuse(out, http.StatusBadRequest, "this port speaks SOCKS5 and HTTP CONNECT"))
	}
	if request.Method != http.MethodConnect {
		const advice = "only CONNECT is served; use this port as a socks5h:// proxy, or give curl --proxytunnel"
		return "", 0, errors.Join(errors.New(advice), refuse(out, http.StatusNotImplemented, advice))
	}
	number, err := strconv.ParseUint(request.URL.Port(), 10, 16)
	if err != nil {
		return "", 0, errors.Join(err, refuse(out, http.StatusBadRequest, "CONNECT takes HOST:PORT"))
	}
	return request.URL.Hostname(), uint16(number), nil
}

func replyConnect(out io.Writer, outcome error) error {
	if outcome != nil {
		_, status := codes(outcome)
		return refuse(out, status, outcome.Error())
	}
	_, err := io.WriteString(out, "HTTP/1.1 200 OK\r\n\r\n")
	return err
}

func refuse(out io.Writer, status int, why string) error {
	_, err := fmt.Fprintf(out, "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s\n",
		status, http.StatusText(status), len(why)+1, why)
	return err
}
