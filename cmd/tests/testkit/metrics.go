package testkit

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A Page is the answer to an HTTP request.
type Page struct {
	Status int
	Header http.Header
	Body   string
}

var oneShot = http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}

// Fetch sends a request without a body, on a new connection as a health check does.
func Fetch(method, url string) (Page, error) {
	request, err := http.NewRequest(method, url, nil)
	if err != nil {
		return Page{}, err
	}
	response, err := oneShot.Do(request)
	if err != nil {
		return Page{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Page{response.StatusCode, response.Header, string(body)}, err
}

// Get fetches a page of any status, or ends the test.
func Get(t testing.TB, url string) Page {
	t.Helper()
	page, err := Fetch(http.MethodGet, url)
	Must(t, err)
	return page
}

// Series returns the lines of a Prometheus text that belong to the metric name
// and have all the labels, each written as key="value".
func Series(text, name string, labels ...string) (lines []string) {
	for line := range strings.Lines(text) {
		lacks := func(label string) bool {
			return !strings.Contains(line, "{"+label) && !strings.Contains(line, ","+label)
		}
		if (strings.HasPrefix(line, name+" ") || strings.HasPrefix(line, name+"{")) && !slices.ContainsFunc(labels, lacks) {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}

// Sum adds up the values of Series, which must be whole numbers. It ends the
// test if there is no such series, so that a misspelt name does not pass for 0.
func Sum(t testing.TB, text, name string, labels ...string) (sum int) {
	t.Helper()
	lines := Series(text, name, labels...)
	if len(lines) == 0 {
		t.Fatalf("no metric %s with %v", name, labels)
	}
	for _, line := range lines {
		value, err := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64)
		Must(t, err)
		MustEqual(t, "the whole part of "+line, float64(int(value)), value)
		sum += int(value)
	}
	return sum
}
