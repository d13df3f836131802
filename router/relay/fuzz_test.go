package relay

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/pipeline/wire"
)

// FuzzExchange gives the exchange any bytes from both directions, in any pieces.
// Nothing may panic, and the client's departure must free or close its server.
func FuzzExchange(f *testing.F) {
	f.Add(encode(&pgproto3.Query{String: "SELECT a FROM t"}), encode(answerOf(1)...), uint8(3), false)
	f.Add(encode(extended("SET work_mem = 1")...),
		encode(&pgproto3.ParseComplete{}, &pgproto3.BindComplete{}, complete("SET"), ready('I'), row("31"), ready('I')), uint8(50), false)
	f.Add(encode(&pgproto3.Query{String: "BEGIN READ ONLY; SELECT 1"}, &pgproto3.Query{String: "PREPARE p AS SELECT 1; EXECUTE p"}),
		encode(complete("BEGIN"), failure("40001"), ready('E'), complete("ROLLBACK"), ready('I'), fatal("57P01")), uint8(200), true)
	f.Add(encode(&pgproto3.Query{String: "COPY t FROM STDIN"}, &pgproto3.CopyData{Data: []byte("1")}, &pgproto3.CopyDone{}),
		encode(&pgproto3.CopyInResponse{}, complete("COPY 1"), ready('I')), uint8(9), false)
	f.Add(encode(&pgproto3.Parse{Name: "a", Query: "SELECT 1"}, &pgproto3.Describe{ObjectType: 'S', Name: "a"}, &pgproto3.Sync{}, &pgproto3.FunctionCall{}),
		encode(&pgproto3.ParseComplete{}, &pgproto3.ParameterDescription{}, &pgproto3.RowDescription{}, failure("XX000"), ready('I')), uint8(90), true)

	f.Fuzz(func(t *testing.T, fromClient, fromServers []byte, piece uint8, replica bool) {
		if text := strings.ToLower(string(fromClient)); strings.Contains(text, "listen") || strings.Contains(text, "unknown") {
			t.Skip("this needs a feed or a look-up")
		}
		take := func(p *[]byte) (head []byte) {
			n := min(len(*p), int(piece)+1)
			head, *p = (*p)[:n], (*p)[n:]
			return head
		}
		scripted(t, setup{replica: replica, rules: "pool_size = 1"}, func(r *rig) {
			c := r.connect()
			for len(fromClient)+len(fromServers) > 0 {
				c.write(take(&fromClient))
				if p, servers := take(&fromServers), r.allServers(); len(servers) > 0 {
					servers[len(servers)-1].write(p)
				}
			}
			c.client.Gone()
			for _, s := range r.allServers() {
				s.lose()
			}
			r.pass(time.Minute) // for a cancel to time out
			var report PoolReport
			r.group.AddTo(&report)
			testkit.MustEqual(r.t, "what is left", [3]int{report.Clients, report.Active, report.Queued}, [3]int{})
		})
	})
}

// FuzzAgainstAModel plays a script directly to a model of a server, and again
// through the relay, which changes servers when it can. The client must be told
// the same.
func FuzzAgainstAModel(f *testing.F) {
	for first := range uint8(len(fuzzSteps)) {
		for second := range uint8(len(fuzzSteps)) {
			f.Add([]byte{first, second, 0, first, 9, second, 1}, first*second)
		}
	}
	f.Fuzz(func(t *testing.T, script []byte, piece uint8) {
		var requests []byte
		for _, step := range script[:min(len(script), 40)] {
			requests = append(requests, encode(fuzzSteps[int(step)%len(fuzzSteps)]...)...)
		}
		requests = append(requests, encode(&pgproto3.Sync{})...)
		want := describeReplies(new(model).answer(requests))

		scripted(t, setup{replica: true, rules: `consistency = "eventual"`}, func(r *rig) {
			c, models := r.connect(), map[*scriptedServer]*model{}
			for p := range slices.Chunk(requests, int(piece)+1) {
				c.write(p)
				for r.serveModels(models, int(piece)+1) {
				}
			}
			c.expect(want...)
		})
	})
}

var fuzzSteps = [][]pgproto3.Message{
	{&pgproto3.Sync{}},
	{&pgproto3.Bind{}, &pgproto3.Execute{}},
	{&pgproto3.Sync{}, &pgproto3.Query{String: "SELECT 1"}},
	{&pgproto3.Sync{}, &pgproto3.Query{String: "BEGIN"}},
	{&pgproto3.Sync{}, &pgproto3.Query{String: "DELETE FROM t;SELECT 1/0"}},
	{&pgproto3.Sync{}, &pgproto3.Query{String: "COMMIT"}},
	{&pgproto3.Parse{Query: "SELECT 2"}},
	{&pgproto3.Parse{Query: "DELETE FROM t"}},
	{&pgproto3.Parse{Query: "SELECT FROM missing"}},
	{&pgproto3.Bind{PreparedStatement: "a"}, &pgproto3.Execute{}},
	{&pgproto3.Parse{Name: "a", Query: "SELECT 3"}},
	{&pgproto3.Parse{Name: "a", Query: "DELETE FROM u"}},
	{&pgproto3.Parse{Name: "a", Query: "SELECT 1/0"}},
	{&pgproto3.Close{ObjectType: 'S', Name: "a"}},
	{&pgproto3.Close{ObjectType: 'S'}},
	{&pgproto3.Describe{ObjectType: 'S', Name: "a"}},
	{&pgproto3.Flush{}},
}

// serveModels lets a model answer for each server, and reports whether any had something to say.
func (r *rig) serveModels(models map[*scriptedServer]*model, piece int) (answered bool) {
	for _, s := range r.allServers() {
		if models[s] == nil {
			models[s] = new(model)
		}
		requests, _ := s.conn.take()
		for p := range slices.Chunk(models[s].answer(requests), piece) {
			s.write(p)
			answered = true
		}
	}
	return answered
}

// A model keeps a server's rules for statements, transactions and errors. It
// answers a statement with the statement's own text as the tag. It fails to parse
// one that mentions "missing", and fails to run one that divides by zero.
type model struct {
	statements map[string]string
	portal     string
	status     byte
	skipping   bool
	out        []byte
}

func (m *model) answer(requests []byte) []byte {
	if m.statements == nil {
		m.statements, m.status = map[string]string{}, wire.Idle
	}
	m.out = nil
	for request := range wire.Messages(requests) {
		if m.skipping && request.Kind != wire.Sync {
			continue
		}
		code := m.take(request)
		if code != "" {
			m.say(failure(code))
			if m.status == wire.InTransaction {
				m.status = wire.Failed
			}
		}
		m.skipping = code != "" && !request.EndsRequest()
		if request.EndsRequest() {
			m.say(ready(m.status))
		}
	}
	return m.out
}

func (m *model) say(messages ...pgproto3.Message) { m.out = append(m.out, encode(messages...)...) }

// take returns the SQLSTATE of the message's error, or "".
func (m *model) take(request wire.Message) (code string) {
	name, _ := request.Statement()
	switch request.Kind {
	case wire.Query:
		delete(m.statements, "")
		for sql := range strings.SplitSeq(string(request.SQL()), ";") {
			if code = m.run(sql); code != "" {
				break
			}
		}
	case wire.Parse:
		return m.parse(request)
	case wire.Bind:
		_, name, _, _ = request.Bind()
		sql, exists := m.statements[string(name)]
		switch {
		case !exists:
			return "26000"
		case m.status == wire.Failed:
			return "25P02"
		}
		m.portal = sql
		m.say(&pgproto3.BindComplete{})
	case wire.Execute:
		return m.run(m.portal)
	case wire.Describe:
		if _, exists := m.statements[string(name)]; !exists {
			return "26000"
		}
		if m.status == wire.Failed { // as a server does for a statement that returns rows
			return "25P02"
		}
		m.say(&pgproto3.ParameterDescription{}, &pgproto3.NoData{})
	case wire.Close:
		if _, isStatement := request.Statement(); isStatement {
			delete(m.statements, string(name))
		}
		m.say(&pgproto3.CloseComplete{})
	}
	return code
}

func (m *model) parse(request wire.Message) (code string) {
	name, sql, _, _ := request.Parse()
	if len(name) == 0 {
		delete(m.statements, "")
	}
	switch _, exists := m.statements[string(name)]; {
	case m.status == wire.Failed && len(sql) > 0:
		return "25P02"
	case strings.Contains(string(sql), "missing"):
		return "42P01"
	case exists:
		return "42P05"
	}
	m.statements[string(name)] = string(sql)
	m.say(&pgproto3.ParseComplete{})
	return ""
}

func (m *model) run(sql string) (code string) {
	switch {
	case sql == "COMMIT" && m.status == wire.Failed:
		sql, m.status = "ROLLBACK", wire.Idle
	case sql == "COMMIT", sql == "ROLLBACK":
		m.status = wire.Idle
	case m.status == wire.Failed:
		return "25P02"
	case sql == "BEGIN":
		m.status = wire.InTransaction
	case strings.Contains(sql, "/0"):
		return "22012"
	}
	m.say(complete(sql))
	return ""
}
