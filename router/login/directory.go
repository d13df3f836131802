package login

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/cluster"
)

const (
	// maxLookups is how many connections may be open for auth_query.
	maxLookups = 8
	// lookupLife is how long one is used. DROP DATABASE waits five seconds for it.
	lookupLife = 2 * time.Second
	// maxQuestions is how many names go to a server in one write.
	maxQuestions = 256
)

var errLookup = wire.Errorf("08004", "pgtandem could not look the user up").WithHint(cluster.SeeLog)

// A lookupSource is where and how users are looked up.
type lookupSource struct {
	cluster         *cluster.Cluster
	database, query string
	user            string // empty means the monitor
}

// A question is one user's look-up, shared by all who ask before it is sent.
// Nothing is cached, so no login is checked against a password older than itself.
type question struct {
	user   string
	done   chan struct{}
	answer pipeline.Credential
	err    error
}

// A queue holds the unsent questions of a source, for the one goroutine that serves it.
type queue struct {
	waiting map[string]*question // guarded by Directory.mu
	added   chan struct{}
}

func (q *queue) signal() {
	select {
	case q.added <- struct{}{}:
	default:
	}
}

// A Directory runs auth_query, apart from the pools.
type Directory struct {
	o DirectoryOptions

	mu     sync.Mutex
	queues map[lookupSource]*queue
	recent map[recentKey]pipeline.Credential
	slots  chan struct{} // a semaphore
	wanted chan struct{} // whoever receives gives up an idle connection
}

// DirectoryOptions are what a Directory is made from.
type DirectoryOptions struct {
	Config  func() *conf.Config                // returns the one in force
	Cluster func(name string) *cluster.Cluster // returns nil if there is none of that name
	Tasks   *pipeline.Tasks
}

// NewDirectory returns a directory that has no connection yet.
func NewDirectory(o DirectoryOptions) *Directory {
	d := &Directory{
		o: o, queues: map[lookupSource]*queue{}, recent: map[recentKey]pipeline.Credential{},
		slots: make(chan struct{}, maxLookups), wanted: make(chan struct{}),
	}
	o.Tasks.Go(d.keepRecent)
	return d
}

// LookUp implements pipeline.Directory. It waits for a server as a request would.
func (d *Directory) LookUp(ctx context.Context, db *conf.Database, database, user string) (pipeline.Credential, error) {
	ctx, cancel := pipeline.WithTimeout(ctx, d.o.Config().Front.QueueTimeout)
	defer cancel()
	cl := d.o.Cluster(db.Cluster)
	if cl == nil {
		return pipeline.Credential{}, fmt.Errorf("%w: cluster %q is being reloaded", errLookup, db.Cluster)
	}
	if db.Name != "*" { // they differ for physical replication
		database = db.Name
	}
	from := lookupSource{cluster: cl, database: cmp.Or(db.AuthDatabase, db.ServerName, database), user: db.AuthUser, query: db.AuthQuery}
	found, err := d.askPatiently(ctx, from, user)
	if e := cluster.Refusal(err); e != nil && e.Code == "3D000" && db.AuthDatabase == "" {
		// Only who has logged in may learn that a database does not exist. Physical
		// replication needs none.
		from.database = cl.Config().Monitor.Database
		if found, err = d.askPatiently(ctx, from, user); cluster.Refusal(err) != nil {
			err = fmt.Errorf("%w: %s; in the monitor's database: %s", pipeline.ErrNoSuchUser, e.Message, err.Error())
		}
	}
	return found, from.explain(err)
}

// explain gives an error of auth_query its words for the client.
func (s lookupSource) explain(err error) error {
	switch {
	case err == nil || errors.Is(err, pipeline.ErrNoSuchUser):
		return err
	case cluster.Refusal(err) != nil && !errors.Is(err, cluster.ErrTooOld):
		return fmt.Errorf("%w: auth_query as %q in %q: %w", errLookup, s.user, s.database, err)
	}
	return Refuse(s.cluster, err)
}

func (d *Directory) askPatiently(ctx context.Context, from lookupSource, user string) (pipeline.Credential, error) {
	for {
		if _, err := from.cluster.AwaitNode(ctx, from.cluster.AnyNode); err != nil {
			return pipeline.Credential{}, err
		}
		q := d.ask(from, user)
		select {
		case <-q.done:
		case <-ctx.Done():
			return pipeline.Credential{}, fmt.Errorf("auth_query: %w", ctx.Err())
		}
		if isAnswer(q.err) {
			return q.answer, q.err
		}
		if !pipeline.Sleep(ctx, retryPause) {
			return pipeline.Credential{}, q.err
		}
	}
}

func (d *Directory) ask(from lookupSource, user string) *question {
	d.mu.Lock()
	defer d.mu.Unlock()
	pending := d.queues[from]
	if pending == nil {
		pending = &queue{waiting: map[string]*question{}, added: make(chan struct{}, 1)}
		d.queues[from] = pending
		d.o.Tasks.Go(func(ctx context.Context) {
			for open := true; open; open = !d.closeQueue(from) {
				d.serve(ctx, from, pending)
			}
		})
	}
	if pending.waiting[user] == nil {
		pending.waiting[user] = &question{user: user, done: make(chan struct{})}
	}
	pending.signal()
	return pending.waiting[user]
}

// closeQueue does so unless a question waits.
func (d *Directory) closeQueue(from lookupSource) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.queues[from].waiting) > 0 {
		return false
	}
	delete(d.queues, from)
	return true
}

func (d *Directory) take(pending *queue) (batch []*question) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for user, q := range pending.waiting {
		delete(pending.waiting, user)
		if batch = append(batch, q); len(batch) == maxQuestions {
			pending.signal()
			break
		}
	}
	return batch
}

func (d *Directory) awaitSlot() {
	for {
		select {
		case d.slots <- struct{}{}:
			return
		default:
		}
		select {
		case d.slots <- struct{}{}:
			return
		case d.wanted <- struct{}{}:
		}
	}
}

// serve is the life of one connection.
func (d *Directory) serve(ctx context.Context, from lookupSource, pending *queue) {
	d.awaitSlot()
	defer func() { <-d.slots }()
	n := from.cluster.AnyNode()
	conn, err := from.connect(ctx, n, d.o.Config())
	if err != nil {
		failAll(d.take(pending), err)
		return
	}
	defer func() { _ = conn.Close(ctx) }() // nothing is left to lose
	over := time.NewTimer(lookupLife)
	defer over.Stop()
	for from.cluster.AnyNode() == n {
		batch := d.take(pending)
		if len(batch) > 0 && !from.answer(ctx, conn, batch) {
			return
		}
		select {
		case <-pending.added:
		case <-d.wanted:
			return
		case <-over.C:
			return
		case <-ctx.Done():
			return
		}
	}
}

func failAll(batch []*question, err error) {
	for _, q := range batch {
		q.err = err
		close(q.done)
	}
}

func (s lookupSource) connect(ctx context.Context, n *cluster.Node, config *conf.Config) (*pgconn.PgConn, error) {
	if n == nil {
		return nil, cluster.ErrNoNode
	}
	as := s.cluster.MonitorIdentity()
	if s.user != "" {
		as = cluster.Identity{User: s.user, Credential: pipeline.UserCredential(config, s.user)}
	}
	l, err := n.Dial(ctx, as, s.database, pipeline.Setting{Name: "application_name", Value: "pgtandem auth_query"})
	if err != nil {
		return nil, err
	}
	return l.PgConn()
}

// answer settles a batch in one round trip, and reports whether conn is still usable.
// Each question has its own transaction, so that none fails for another.
func (s lookupSource) answer(ctx context.Context, conn *pgconn.PgConn, batch []*question) bool {
	ctx, cancel := s.cluster.WithConnectTimeout(ctx)
	defer cancel()
	asked := time.Now()
	p := conn.StartPipeline(ctx)
	for _, q := range batch {
		p.SendQueryParams(s.query, [][]byte{[]byte(q.user)}, nil, nil, nil)
		p.SendPipelineSync()
	}
	err := p.Flush()
	for ; err == nil && len(batch) > 0; batch = batch[1:] {
		result := new(pgconn.Result)
		next, failure := p.GetResults()
		if rows, ok := next.(*pgconn.ResultReader); ok && failure == nil {
			result = rows.Read()
		}
		result.Err = cmp.Or(failure, result.Err)
		if _, err = p.GetResults(); err != nil { // of the Sync
			break
		}
		q := batch[0]
		q.answer = pipeline.Credential{ReadAt: asked, LookedUp: true}
		q.answer.Password, q.err = readPassword(q.user, result)
		close(q.done)
	}
	failAll(batch, err)
	return p.Close() == nil && err == nil
}

// readPassword quotes no value, in case the columns are the wrong way round.
func readPassword(user string, result *pgconn.Result) (conf.Secret, error) {
	if e, ok := errors.AsType[*pgconn.PgError](result.Err); ok {
		// The name is not valid in the database's encoding, or a function has refused it.
		if strings.HasPrefix(e.Code, "22") || strings.HasPrefix(e.Code, "P0") {
			return "", fmt.Errorf("%w: it raised %s", pipeline.ErrNoSuchUser, e.Code)
		}
		return "", wire.Errorf(e.Code, "%s", e.Message)
	}
	switch rows := result.Rows; {
	case result.Err != nil:
		return "", result.Err
	case len(rows) == 0:
		return "", pipeline.ErrNoSuchUser
	case len(rows) > 1 || len(rows[0]) != 2:
		return "", wire.Errorf("42804", "it must return at most one row, of a name and a password")
	case rows[0][0] == nil:
		return "", pipeline.ErrNoSuchUser
	case string(rows[0][0]) != user:
		return "", fmt.Errorf("%w: its first column is not the user's name", pipeline.ErrNoSuchUser)
	}
	return conf.Secret(result.Rows[0][1]), nil
}
