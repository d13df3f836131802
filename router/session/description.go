package session

import (
	"encoding/binary"
	"unique"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
)

// A Description is the parameters and result columns of a statement. Equal
// descriptions compare equal, and the zero value means unknown.
type Description struct{ handle unique.Handle[description] }

type description struct {
	parameters string // the body of the ParameterDescription
	columns    string // empty if it returns no rows
}

// Describe takes the bodies of a ParameterDescription and of the RowDescription
// behind it, which is empty for NoData.
func Describe(parameters string, rowDescription []byte) Description {
	var columns []byte
	var row pgproto3.RowDescription
	if row.Decode(rowDescription) == nil {
		columns = append(columns, wire.RowDescription)
		for _, f := range row.Fields {
			columns = append(append(columns, f.Name...), 0)
			columns = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(columns, f.DataTypeOID), uint32(f.TypeModifier))
		}
	}
	return Description{unique.Make(description{parameters, string(columns)})}
}

// Known reports whether d is not the zero value.
func (d Description) Known() bool { return d != Description{} }

// HasColumns reports whether the statement is known to return rows.
func (d Description) HasColumns() bool { return d.Known() && d.handle.Value().columns != "" }

// SameColumns reports whether two known descriptions have the same result.
func (d Description) SameColumns(other Description) bool {
	return d.handle.Value().columns == other.handle.Value().columns
}
