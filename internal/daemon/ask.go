package daemon

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
)

// ask makes one request of the crishim behind a status or control socket.
func ask(ctx context.Context, socket, method, path, body string) ([]byte, error) {
	client := http.Client{Timeout: 3 * probeTimeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}
	request, err := http.NewRequestWithContext(ctx, method, "http://crishim"+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // without the URL, which is made up
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(strings.TrimSpace(string(answer)))
	}
	return answer, err
}

func post(ctx context.Context, socket, path, body string) error {
	_, err := ask(ctx, socket, http.MethodPost, path, body)
	return err
}
