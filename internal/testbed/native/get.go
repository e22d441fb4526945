package native

import (
	"fmt"
	"io"
	"net/http"
	"time"
)

// probeClient keeps no connection, and so no goroutine, between requests.
var probeClient = &http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}

// Get returns the body of a page. Any status but 200 is an error.
func Get(url string) (string, error) {
	response, err := probeClient.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("GET %s: %s", url, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}
