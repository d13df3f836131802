package conf

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
)

// eval declares a key and evaluates it. It returns false if the key is
// missing, null or faulty; the caller then uses the default.
func (b *block) eval(key string) (cty.Value, bool) {
	b.keys = append(b.keys, key)
	a := b.attr(key)
	if a == nil {
		return cty.NilVal, false
	}
	v, diags := a.Expr.Value(&hcl.EvalContext{Functions: map[string]function.Function{
		"env":  envFunction(),
		"file": fileFunction(a.SrcRange.Filename),
	}})
	if diags.HasErrors() {
		b.fail(key, "%s", evalMessage(diags[0]))
		return cty.NilVal, false
	}
	return v, !v.IsNull()
}

// evalMessage words a failed evaluation. HCL's own details are not used: they
// quote the expression, which may be a password that lacks its quotes.
func evalMessage(d *hcl.Diagnostic) string {
	call, ok := hcl.DiagnosticExtra[hclsyntax.FunctionCallDiagExtra](d)
	switch {
	case ok && call.FunctionCallError() != nil:
		return "cannot be read: " + call.FunctionCallError().Error()
	case strings.Contains(d.Summary, "Variable"):
		return "needs double quotes around its value"
	case strings.Contains(d.Summary, "function"):
		return `has a bad call; the functions are env("NAME"), env("NAME", "default") and file("PATH")`
	}
	return "cannot be evaluated; " + quotingHint
}

func envFunction() function.Function {
	return function.New(&function.Spec{
		Params:   []function.Parameter{{Name: "name", Type: cty.String}},
		VarParam: &function.Parameter{Name: "default", Type: cty.String},
		Type:     function.StaticReturnType(cty.String),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			if len(args) > 2 {
				return cty.NilVal, errors.New("env takes a name and at most one default")
			}
			name := args[0].AsString()
			if v, ok := os.LookupEnv(name); ok {
				return cty.StringVal(v), nil
			}
			if len(args) == 2 {
				return args[1], nil
			}
			return cty.NilVal, fmt.Errorf(
				`the environment variable %s is not set; set it, or give a default: env(%[1]q, "...")`, name)
		},
	})
}

func fileFunction(hclFile string) function.Function {
	return function.New(&function.Spec{
		Params: []function.Parameter{{Name: "path", Type: cty.String}},
		Type:   function.StaticReturnType(cty.String),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			data, err := os.ReadFile(beside(hclFile, args[0].AsString()))
			if err != nil {
				return cty.NilVal, err
			}
			return cty.StringVal(strings.TrimRight(string(toUTF8(data)), "\r\n")), nil
		},
	})
}

// beside resolves a path that hclFile mentions.
func beside(hclFile, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(hclFile), path)
}

// quote shows a key's value in a message, unless it may hold a secret: it
// came from a function, or looks like a connection string or a PEM block.
func (b *block) quote(key, value string) string {
	hide := strings.ContainsAny(value, "@=\n")
	if a := b.attr(key); a != nil && !hide {
		_, diags := a.Expr.Value(nil) // fails on any call
		hide = diags.HasErrors()
	}
	if hide {
		return "(value not shown)"
	}
	return strconv.Quote(value)
}
