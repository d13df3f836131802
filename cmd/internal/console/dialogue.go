package console

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/fleet"
	"pgtandem/pipeline/wire"
)

// maxNamed bounds a client's prepared statements, and its portals.
const maxNamed = 1000

var errCanceled = wire.Errorf("57014", "canceling statement due to user request")

// A dialogue is the protocol state of one client. It does no I/O.
type dialogue struct {
	console       *Console
	user, address string // of its client
	out           []byte // the answer so far
	status        byte   // of ReadyForQuery
	skipping      bool   // to the next Sync, after an error
	statements    map[string]call
	portals       map[string]*portal
	shutdown      Shutdown // asked for, and due once the client has its answer
}

// A portal is a call, and how far its result has been sent.
type portal struct {
	call
	columns []pgproto3.FieldDescription
	ran     bool
	rows    []row // still to send
}

func newDialogue(c *Console, user, address string) *dialogue {
	return &dialogue{console: c, user: user, address: address, status: wire.Idle, statements: map[string]call{}, portals: map[string]*portal{}}
}

func (d *dialogue) send(m pgproto3.BackendMessage) { d.out = wire.Append(d.out, m) }

// answer appends the answer to a whole message to d.out.
func (d *dialogue) answer(ctx context.Context, message []byte) (fatal *wire.Error) {
	kind, body := message[0], message[wire.HeaderSize:]
	if d.skipping && kind != wire.Sync {
		return nil
	}
	var err error
	switch kind {
	case wire.Query:
		err = decoded(ctx, body, d.query)
	case wire.Parse:
		err = decoded(ctx, body, d.parse)
	case wire.Bind:
		err = decoded(ctx, body, d.bind)
	case wire.Describe:
		err = decoded(ctx, body, d.describe)
	case wire.Execute:
		err = decoded(ctx, body, d.execute)
	case wire.Close:
		err = decoded(ctx, body, d.close)
	case wire.FunctionCall:
		return wire.Errorf("0A000", "the console has no functions to call")
	}
	if err != nil {
		told, ok := errors.AsType[*wire.Error](err)
		if !ok {
			d.console.log.Error("a console command failed", "error", err)
			told = errInternal
		}
		d.out, d.skipping = told.Append(d.out), true
	}
	if kind == wire.Query || kind == wire.Sync {
		d.skipping = false
		if d.status == wire.Idle {
			clear(d.portals)
		}
		d.send(&pgproto3.ReadyForQuery{TxStatus: d.status})
	}
	return nil
}

// decoded passes the message in body to handle.
func decoded[M any, P interface {
	*M
	pgproto3.FrontendMessage
}](ctx context.Context, body []byte, handle func(context.Context, P) error) error {
	m := P(new(M))
	if m.Decode(body) != nil {
		return wire.Errorf("08P01", "invalid message format")
	}
	return handle(ctx, m)
}

// query runs nothing unless it understands all of the string.
func (d *dialogue) query(ctx context.Context, m *pgproto3.Query) error {
	calls, err := parseCalls(m.String)
	if err != nil {
		return err
	}
	for _, c := range calls {
		p := &portal{call: c, columns: c.describe()}
		if p.columns != nil {
			d.send(&pgproto3.RowDescription{Fields: p.columns})
		}
		if err := d.fetch(ctx, p, 0); err != nil {
			return err
		}
	}
	return nil
}

func (d *dialogue) parse(_ context.Context, m *pgproto3.Parse) error {
	calls, err := parseCalls(m.Query)
	if err != nil {
		return err
	}
	if len(calls) > 1 {
		return wire.Errorf("42601", "cannot insert multiple commands into a prepared statement")
	}
	if err := add(d.statements, m.Name, calls[0], "prepared statement", "42P05"); err != nil {
		return err
	}
	d.send(&pgproto3.ParseComplete{})
	return nil
}

func (d *dialogue) bind(_ context.Context, m *pgproto3.Bind) error {
	c, err := d.statement(m.PreparedStatement)
	if err != nil {
		return err
	}
	if len(m.Parameters) > 0 {
		return wire.Errorf("08P01", "console commands take no parameters")
	}
	p := &portal{call: c, columns: c.describe()}
	if err := setFormats(p.columns, m.ResultFormatCodes); err != nil {
		return err
	}
	if err := add(d.portals, m.DestinationPortal, p, "portal", "42P03"); err != nil {
		return err
	}
	d.send(&pgproto3.BindComplete{})
	return nil
}

// add stores a statement or a portal. Only the unnamed one may be replaced.
func add[T any](named map[string]T, name string, value T, noun, duplicateCode string) error {
	switch _, exists := named[name]; {
	case name == "":
	case exists:
		return wire.Errorf(duplicateCode, "%s %q already exists", noun, name)
	case len(named) >= maxNamed:
		return wire.Errorf("54000", "the console keeps at most %d %ss for a client", maxNamed, noun)
	}
	named[name] = value
	return nil
}

func (d *dialogue) statement(name string) (call, error) {
	c, ok := d.statements[name]
	if !ok {
		return c, wire.Errorf("26000", "prepared statement %q does not exist", name)
	}
	return c, nil
}

func (d *dialogue) portal(name string) (*portal, error) {
	p := d.portals[name]
	if p == nil {
		return nil, wire.Errorf("34000", "portal %q does not exist", name)
	}
	return p, nil
}

func (d *dialogue) describe(_ context.Context, m *pgproto3.Describe) error {
	var columns []pgproto3.FieldDescription
	if m.ObjectType == 'S' {
		c, err := d.statement(m.Name)
		if err != nil {
			return err
		}
		d.send(&pgproto3.ParameterDescription{})
		columns = c.describe()
	} else {
		p, err := d.portal(m.Name)
		if err != nil {
			return err
		}
		columns = p.columns
	}
	if columns == nil {
		d.send(&pgproto3.NoData{})
	} else {
		d.send(&pgproto3.RowDescription{Fields: columns})
	}
	return nil
}

func (d *dialogue) execute(ctx context.Context, m *pgproto3.Execute) error {
	p, err := d.portal(m.Portal)
	if err != nil {
		return err
	}
	return d.fetch(ctx, p, int(int32(m.MaxRows)))
}

func (d *dialogue) close(_ context.Context, m *pgproto3.Close) error {
	if m.ObjectType == 'S' {
		delete(d.statements, m.Name)
	} else {
		delete(d.portals, m.Name)
	}
	d.send(&pgproto3.CloseComplete{})
	return nil
}

// permit refuses a command that the user may not give, and logs one that acts.
func (d *dialogue) permit(c call) error {
	if !c.acts {
		return nil
	}
	if !slices.Contains(d.console.config.Load().Admin.Users, d.user) {
		return wire.Errorf("42501", "permission denied to run %s", c.name).WithHint("The users in admin.stats_users may only SHOW.")
	}
	d.console.log.Info("console command", "command", c.name, "argument", strings.Join(c.arguments, " "), "user", d.user, "client", d.address)
	return nil
}

func (d *dialogue) notice(severity, code, message string) {
	d.send(&pgproto3.NoticeResponse{Severity: severity, SeverityUnlocalized: severity, Code: code, Message: message})
}

// fetch runs the portal's command if it has not run, and sends rows: at most
// limit, if that is positive.
func (d *dialogue) fetch(ctx context.Context, p *portal, limit int) (err error) {
	if p.command == nil {
		d.send(&pgproto3.EmptyQueryResponse{})
		return nil
	}
	if ctx.Err() != nil {
		return errCanceled
	}
	if !p.ran {
		if err := d.permit(p.call); err != nil {
			return err
		}
		if p.shared && d.console.options.Fleet.Overlaps() {
			_, err = d.runEverywhere(ctx, fleet.Siblings, p.call)
		} else {
			p.rows, err = p.run(ctx, d, p.arguments)
		}
		if err != nil {
			return err
		}
		p.ran = true
	}
	for sent := 0; len(p.rows) > 0; sent++ {
		if limit > 0 && sent == limit {
			d.send(&pgproto3.PortalSuspended{})
			return nil
		}
		values, err := p.rows[0].encode(p.columns)
		if err != nil {
			return err
		}
		d.send(&pgproto3.DataRow{Values: values})
		p.rows = p.rows[1:]
	}
	d.send(&pgproto3.CommandComplete{CommandTag: []byte(p.tag())})
	return nil
}
