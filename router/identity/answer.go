package identity

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// An Answer is what a statement is told about sessions. The client can read all of it, in its
// statement's text or in a setting, so it holds nothing that the client has no right to see.
type Answer struct {
	ID uint32 // the caller's
	// Untranslated shows the processes as the server has them. Clients can still be named by their ids.
	Untranslated bool
	Backends     map[uint32]uint32 // the process on the primary of each client that has one
	Pooled       []uint32          // all the pools' processes there
	Clients      []Client
	Channels     []string          // the caller's, in its encoding
	Sequences    map[string]string // the caller's, as session.State.KnownSequences gives them
	ServerUTF8   bool
	Version      int // the server's major one
}

// A Client describes one of the clients of the caller's cluster.
type Client struct {
	ID                    uint32
	Role                  uint32 // its OID
	Database, Application string
	Superuser             bool
	// Signalled is set if the caller may signal this client, and Session if it may see its details.
	// Either counts any role that the caller can take. The rewritten SQL tests the role that it has now.
	Signalled bool
	Session   *Session
}

// A Session is what only some roles may see of a client. Times are zero if there are none.
type Session struct {
	Addr                                       netip.AddrPort // not valid for a Unix socket
	Connected, Transaction, Statement, Changed time.Time
	State, Query                               string
}

// ownConnections are the values of application_name of the connections that pgtandem has outside the pools.
var ownConnections = []string{"pgtandem catalog", "pgtandem listener", "pgtandem auth_query"}

const settingPrefix = "pgtandem.answer_"

var partsFor = []struct {
	asks  classify.Asks
	parts []string
}{
	{classify.AsksOwnID | classify.AsksToSignal, []string{"self"}},
	{classify.AsksActivity | classify.AsksProcesses, []string{"ids"}},
	{classify.AsksActivity, []string{"clients", "hidden"}},
	{classify.AsksProcesses, []string{"backends"}},
	{classify.AsksToSignal, []string{"targets"}},
	{classify.AsksChannels, []string{"channels"}},
	{classify.AsksSequences, []string{"sequences"}},
}

// SetSQL gives the answer to the prepared statements that follow it in its transaction.
func (a *Answer) SetSQL(asks classify.Asks) string {
	var calls []string
	for _, p := range partsFor {
		for _, name := range p.parts {
			if asks&p.asks != 0 {
				calls = append(calls, "pg_catalog.set_config('"+settingPrefix+name+"', "+wire.Literal(a.part(name))+", true) IS NULL")
			}
		}
	}
	return "SELECT " + strings.Join(calls, ", ")
}

// part returns JSON in plain ASCII.
func (a *Answer) part(name string) string {
	switch name {
	case "self": // the value of pg_backend_pid, unless that is the server's, and the id in any case
		if a.Untranslated {
			return fmt.Sprintf("[null, %d]", a.ID)
		}
		return fmt.Sprintf("[%d, %[1]d]", a.ID)
	case "backends":
		return encode(a.Backends, a.ServerUTF8)
	case "ids":
		return encode(a.ids(), a.ServerUTF8)
	case "clients":
		return encode(a.rows(), a.ServerUTF8)
	case "hidden":
		return encode(a.hidden(), a.ServerUTF8)
	case "targets":
		return encode(a.targets(), a.ServerUTF8)
	case "channels":
		names := make([]string, len(a.Channels))
		for i, channel := range a.Channels {
			names[i] = hex.EncodeToString([]byte(channel))
		}
		return encode(names, a.ServerUTF8)
	}
	return encode(a.Sequences, a.ServerUTF8)
}

// encode returns value as JSON in ASCII. Other characters become escapes if the server's
// encoding is UTF-8, and otherwise question marks, since the server might not have them.
func encode[T any](value T, serverUTF8 bool) string {
	text, _ := json.Marshal(value) // no type here can fail
	var out []byte
	for _, r := range string(text) {
		switch {
		case r < utf8.RuneSelf:
			out = append(out, byte(r&0x7f))
		case !serverUTF8:
			out = append(out, '?')
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
		}
	}
	return string(out)
}

func (a *Answer) ids() map[uint32]uint32 {
	ids := map[uint32]uint32{}
	if a.Untranslated {
		return ids
	}
	for id, backend := range a.Backends {
		ids[backend] = id
	}
	return ids
}

func (a *Answer) hidden() map[string]bool {
	hidden := map[string]bool{}
	if a.Untranslated {
		return hidden
	}
	for _, backend := range a.Pooled {
		hidden[fmt.Sprint("pid ", backend)] = true
	}
	for _, name := range ownConnections {
		hidden["name "+name] = true
	}
	return hidden
}

type target struct {
	Role      uint32 `json:"role"`
	Superuser bool   `json:"super"`
	Allowed   bool   `json:"allowed"`
}

func (a *Answer) targets() map[uint32]target {
	targets := map[uint32]target{}
	for _, c := range a.Clients {
		targets[c.ID] = target{c.Role, c.Superuser, c.Signalled}
	}
	return targets
}

// A row has the names of pg_stat_activity's columns. Its state counts only if it has no backend.
type row struct {
	ID          uint32            `json:"pid"`
	Backend     uint32            `json:"backend,omitempty"`
	Role        uint32            `json:"role"`
	Database    string            `json:"datname"`
	Application string            `json:"application_name"`
	Details     *details          `json:"details,omitempty"`
	State       map[string]string `json:"state,omitempty"`
}

type details struct {
	Address   *string `json:"client_addr"`
	Hostname  *string `json:"client_hostname"`
	Port      int     `json:"client_port"`
	Connected string  `json:"backend_start"`
	Query     string  `json:"query"`
}

func (a *Answer) rows() []row {
	rows := []row{}
	if a.Untranslated {
		return rows
	}
	for _, c := range a.Clients {
		r := row{ID: c.ID, Backend: a.Backends[c.ID], Role: c.Role, Database: c.Database, Application: c.Application}
		if s := c.Session; s != nil {
			r.Details, r.State = s.details(), s.state()
		}
		rows = append(rows, r)
	}
	return rows
}

const timeLayout = "2006-01-02T15:04:05.999999Z07:00"

func (s *Session) details() *details {
	d := &details{Port: -1, Connected: s.Connected.Format(timeLayout), Query: s.Query}
	if s.Addr.IsValid() {
		d.Address, d.Port = new(s.Addr.Addr().Unmap().WithZone("").String()), int(s.Addr.Port())
	}
	return d
}

func (s *Session) state() map[string]string {
	state := map[string]string{"state": s.State, "backend_type": "client backend"}
	if s.State != "active" {
		state["wait_event_type"], state["wait_event"] = "Client", "ClientRead"
	}
	for name, t := range map[string]time.Time{"xact_start": s.Transaction, "query_start": s.Statement, "state_change": s.Changed} {
		if !t.IsZero() {
			state[name] = t.Format(timeLayout)
		}
	}
	return state
}

// A Signal is one that a statement has asked for.
type Signal struct {
	ID        uint32
	Terminate bool
}

// Reported returns the signal that a server's warning stands for, if it does. The client
// can cause such a warning at will, so the caller must check its right to the signal.
func Reported(warning *wire.Error) (s Signal, ok bool) {
	if warning.Routine != "pg_signal_backend" {
		return s, false
	}
	id, err := strconv.ParseInt(number.FindString(warning.Message), 10, 32)
	return Signal{uint32(max(id, -id) & 0x7fffffff), id < 0}, err == nil
}
