package catalog

import (
	"context"
	_ "embed"
	"sync/atomic"

	"pgtandem/router/classify"
)

//go:embed layout.sql
var layoutSQL string

// A Layout is the columns and indexes of a relation. No scan watches those, so the catalog
// keeps none, and whoever asks must not rely on one for long.
type Layout struct {
	classify.Name
	Table bool // it may be partitioned, and has no rules
	// Simple means a Table whose rows are all its own, and which has no row security.
	Simple  bool
	Columns []Column // in their order
	Indexes []Index
}

// A Column has its type and modifier as pg_attribute does.
type Column struct {
	Name     string
	Type     uint32
	Modifier int
}

// An Index describes one of a relation's indexes.
type Index struct {
	Columns []string // all that it uses in any way
	Key     []string // the columns that it makes unique in the whole table, if any
}

// A LayoutRequest is a part of a Question.
type LayoutRequest struct {
	Names []classify.Name
	// Found has a layout for each name, once they have been read. It stays nil if DDL was under
	// way, and is empty if a name is missing, or could come to mean another relation.
	Found atomic.Pointer[[]Layout]
}

// Unchanged returns a proof that holds until any DDL passes through this process.
func (c *Catalog) Unchanged() Proof {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return Proof{Everything, c.changes.tick}
}

func (c *Catalog) readLayouts(ctx context.Context, scope Scope, r *LayoutRequest) error {
	c.mu.RLock()
	changing := c.changes.underWay != Reach{}
	c.mu.RUnlock()
	if changing {
		return nil
	}
	var found []Layout
	for _, name := range r.Names {
		l, err := c.readLayout(ctx, scope, name)
		if err != nil {
			return err
		}
		if l.Schema == "" {
			found = nil
			break
		}
		found = append(found, l)
	}
	r.Found.Store(&found)
	return nil
}

func (s *source) readLayout(ctx context.Context, scope Scope, name classify.Name) (l Layout, err error) {
	schemas := []string{name.Schema}
	if name.Schema == "" {
		schemas = scope.schemas()
	}
	var index int64
	err = s.query(ctx, layoutSQL, [][]byte{array(schemas, func(s string) string { return s }), []byte(name.Name)}, func(r row) {
		switch text := r.text(2); r.text(0) {
		case "relation":
			l.Name, l.Table, l.Simple = classify.Name{Schema: text, Name: name.Name}, r.number(3) == 1, r.number(4) == 1
		case "column":
			l.Columns = append(l.Columns, Column{text, uint32(r.number(3)), int(r.number(4))})
		default:
			if index != r.number(1) {
				index, l.Indexes = r.number(1), append(l.Indexes, Index{})
			}
			i := &l.Indexes[len(l.Indexes)-1]
			i.Columns = append(i.Columns, text)
			if r.number(3) == 1 {
				i.Key = append(i.Key, text)
			}
		}
	})
	return l, err
}
