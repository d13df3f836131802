package driver

import (
	"net"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
)

// A real server does not give wrong answers on demand.
func TestOnlyTheRightAnswerPasses(t *testing.T) {
	for name, c := range map[string]struct {
		rows []string
		tag  string
		ok   bool
	}{
		"own":          {[]string{"42"}, "SELECT 1", true},
		"another's":    {[]string{"43"}, "SELECT 1", false},
		"none":         {nil, "SELECT 1", false},
		"one more":     {[]string{"7", "42"}, "SELECT 1", false},
		"a list":       {[]string{"42", "42"}, "SELECT 2", true},
		"a mixed list": {[]string{"7", "42"}, "SELECT 2", false},
		"a short list": {[]string{"42"}, "SELECT 2", false},
		"another tag":  {[]string{"42"}, "UPDATE 1", false},
	} {
		client, server := net.Pipe()
		backend := pgproto3.NewBackend(server, server)
		for _, row := range c.rows {
			backend.Send(&pgproto3.DataRow{Values: [][]byte{[]byte(row)}})
		}
		backend.Send(&pgproto3.CommandComplete{CommandTag: []byte(c.tag)})
		backend.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
		sent := make(chan error)
		go func() { sent <- backend.Flush() }()
		conn := &Conn{socket: client, in: make([]byte, 16)}
		tag, rows := "SELECT 1", 1
		if c.tag == "SELECT 2" {
			tag, rows = c.tag, 2
		}
		if err := conn.expectRows(tag, 42, rows); (err == nil) != c.ok {
			t.Errorf("%s: got %v", name, err)
		}
		conn.Close()
		<-sent
	}
}

func TestHistogramIsPrecise(t *testing.T) {
	for d := time.Duration(1); d < time.Hour; d += d/7 + 1 {
		var h Histogram
		h.Add(0)
		h.Add(d)
		h.Add(time.Hour)
		if got := h.Quantile(0.5); (got-d).Abs() > d/250 || h.Count() != 3 {
			t.Fatalf("the median of 3 is %v of %d, want %v", got, h.Count(), d)
		}
	}
}
