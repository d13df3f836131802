package console

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/fleet"
	"pgtandem/pipeline/wire"
)

// This file gives one command to several processes.

const (
	fleetWord            = "FLEET"
	noDatabase, noClient = "3D000", "42704"
	// showTimeout is how long a SHOW waits for a member. A command that acts waits until it is cancelled.
	showTimeout = 10 * time.Second
)

// An order is a call on its way to another process.
type order struct {
	Name          string
	Arguments     []string
	User, Address string
	Vouched       bool // some member knows the database that it names
}

// An outcome is what has come of an order.
type outcome struct {
	Rows    [][]byte // DataRow messages, since gob does not tell NULL from an empty value
	Notices []byte
	Failure *wire.Error
}

var orderTopic = fleet.Topic[order, outcome]("console")

// forFleet returns the command that gives c to every member. The rows of a SHOW begin with the member's name.
func (c *command) forFleet() (*command, error) {
	if c.single || c.help == "" {
		return nil, wire.Errorf("0A000", "%s cannot be given to the whole fleet", c.name)
	}
	all := &command{name: fleetWord + " " + c.name, takes: c.takes, acts: c.acts}
	if c.columns != nil {
		all.columns = slices.Concat(texts("appliance"), c.columns)
	}
	all.run = func(ctx context.Context, d *dialogue, arguments []string) ([]row, error) {
		if front := d.console.config.Load().Front; len(front.Peers) > 0 && front.PeerSecret == "" {
			return nil, wire.Errorf("55000", "the appliances have no shared secret").WithHint("Give them all the same front.peer_secret.")
		}
		return d.runEverywhere(ctx, fleet.Everyone, call{c, arguments})
	}
	return all, nil
}

// obey runs an order under this process's own rules for its user.
func (c *Console) obey(ctx context.Context, o order) outcome {
	d := newDialogue(c, o.User, o.Address)
	i := slices.IndexFunc(commands(), func(c *command) bool { return c.name == o.Name && !c.single && c.accepts(o.Arguments) })
	if i < 0 {
		return outcome{Failure: wire.Errorf("0A000", "its version has no command %s", o.Name)}
	} else if !c.admits(o.User) {
		return outcome{Failure: wire.Errorf("42501", "user %q may not use its console", o.User)}
	}
	asked := call{commands()[i], o.Arguments}
	if err := d.permit(asked); err != nil {
		return d.outcome(nil, err)
	}
	return d.carryOut(ctx, asked, o.Vouched)
}

func (d *dialogue) carryOut(ctx context.Context, c call, vouched bool) outcome {
	if vouched {
		d.console.router.Vouch(strings.Join(c.arguments, ""))
	}
	return d.outcome(c.run(ctx, d, c.arguments))
}

func (d *dialogue) outcome(rows []row, err error) outcome {
	o := outcome{Notices: d.out}
	for _, r := range rows {
		o.Rows = append(o.Rows, wire.Append(nil, &pgproto3.DataRow{Values: r}))
	}
	if err != nil && !errors.As(err, &o.Failure) {
		d.console.log.Error("a console command failed", "error", err)
		o.Failure = errInternal
	}
	return o
}

// runEverywhere runs a call here and in the other processes, all at once.
func (d *dialogue) runEverywhere(ctx context.Context, scope fleet.Scope, c call) ([]row, error) {
	if !c.acts {
		var stop context.CancelFunc
		ctx, stop = context.WithTimeout(ctx, showTimeout)
		defer stop()
	}
	answers := d.askAll(ctx, scope, c, false)
	lacksDatabase := func(a fleet.Answer[outcome]) bool {
		return a.Value.Failure != nil && a.Value.Failure.Code == noDatabase
	}
	if slices.ContainsFunc(answers, lacksDatabase) && slices.ContainsFunc(answers, succeeded) {
		answers = d.askAll(ctx, scope, c, true) // clients may yet come to a member that has had none for it
	}

	var rows []row
	var silent []string
	for _, a := range answers {
		d.out = append(d.out, a.Value.Notices...)
		theirs, err := decodeRows(a.Member, a.Value.Rows, len(c.columns))
		if rows, err = append(rows, theirs...), errors.Join(a.Err, err); err != nil {
			if !errors.Is(a.Err, fleet.ErrOldSibling) || scope == fleet.Everyone {
				silent = append(silent, a.Member)
			}
			d.notice("WARNING", "08006", fmt.Sprintf("%s did not answer: %v", a.Member, err))
		}
	}
	if err := firstFailure(c, answers); err != nil {
		return nil, err
	}
	if c.acts && silent != nil {
		return nil, wire.Errorf("08006", "%s may not have reached %s", c.name, strings.Join(silent, ", ")).WithHint("The other members have carried it out.")
	}
	return rows, nil
}

func (d *dialogue) askAll(ctx context.Context, scope fleet.Scope, c call, vouched bool) (answers []fleet.Answer[outcome]) {
	members := d.console.options.Fleet
	var asking sync.WaitGroup
	asking.Go(func() {
		answers = orderTopic.Ask(ctx, members, scope, order{c.name, c.arguments, d.user, d.address, vouched})
	})
	own := newDialogue(d.console, d.user, d.address).carryOut(ctx, c, vouched)
	asking.Wait()
	answers = append(answers, fleet.Answer[outcome]{Member: members.Name(), Value: own})
	slices.SortStableFunc(answers, func(a, b fleet.Answer[outcome]) int { return strings.Compare(a.Member, b.Member) })
	return answers
}

func succeeded(a fleet.Answer[outcome]) bool { return a.Err == nil && a.Value.Failure == nil }

func decodeRows(member string, messages [][]byte, columns int) (rows []row, err error) {
	for _, message := range messages {
		var r pgproto3.DataRow
		if len(message) < wire.HeaderSize || r.Decode(message[wire.HeaderSize:]) != nil || len(r.Values) < columns {
			return nil, errors.New("its version has other columns")
		}
		rows = append(rows, append(row{text(member)}, r.Values[:columns]...))
	}
	return rows, nil
}

// firstFailure leaves out that a member lacks a client or a database, if another has it.
func firstFailure(c call, answers []fleet.Answer[outcome]) error {
	someHaveIt := slices.ContainsFunc(answers, succeeded)
	for _, a := range answers {
		if e := a.Value.Failure; e != nil && (!someHaveIt || e.Code != noDatabase && (c.name != "KILL_CLIENT" || e.Code != noClient)) {
			named := *e
			named.Message = a.Member + ": " + e.Message
			return &named
		}
	}
	return nil
}
