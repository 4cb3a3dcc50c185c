package graph

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"
)

// An evaluation may visit maxSteps elements, and make maxBytesMade of text, in maxEvalTime.
// CEL's own cost tracker is not used: its time grows with the square of a list's length.
const (
	maxSteps     = 10_000_000
	maxBytesMade = 8 * MaxValueBytes
	maxEvalTime  = time.Minute
)

// Names that no source can spell.
const (
	meterVariable = "@meter"
	meterRange    = "@range"
	meterResult   = "@made"
)

// evaluation is the state of one Eval. To CEL it is the variables, and also the value of @meter.
type evaluation struct {
	types.Null
	refs         []reference
	values       []ref.Val
	scope        Scope
	steps, bytes int
	deadline     time.Time
}

func (p *parsed) eval(refs []reference, scope Scope) (any, error) {
	program, err := p.program()
	if err != nil {
		return nil, err
	}
	result, _, err := program.Eval(&evaluation{refs: refs, values: make([]ref.Val, len(refs)), scope: scope, deadline: time.Now().Add(maxEvalTime)})
	if err != nil && strings.HasPrefix(err.Error(), "no such overload") {
		return nil, fmt.Errorf("a value has the wrong type (%w); a skipped node's results are null, and int(x) and string(x) convert", err)
	} else if err != nil {
		return nil, err
	}
	return fromCEL(result)
}

func (*evaluation) Parent() interpreter.Activation { return nil }

func (ev *evaluation) ResolveName(name string) (any, bool) {
	if name == meterVariable {
		return ev, true
	}
	i, err := strconv.Atoi(strings.TrimPrefix(name, "@"))
	if err != nil {
		return nil, false
	}
	if ev.values[i] == nil {
		value, err := ev.refs[i].resolve(ev.scope)
		if ev.values[i] = (adapter{}).NativeToValue(value); err != nil {
			ev.values[i] = types.WrapErr(err)
		}
	}
	return ev.values[i], true
}

// charge ends the whole evaluation at a limit. An ordinary error could be swallowed by || or exists.
func (ev *evaluation) charge(steps, bytes int) {
	ev.steps, ev.bytes = ev.steps+steps, ev.bytes+bytes
	if ev.steps > maxSteps || ev.bytes > maxBytesMade || time.Now().After(ev.deadline) {
		panic(interpreter.EvalCancelledError{Cause: interpreter.CostLimitExceeded, Message: "the expression does too much work; do it in a `run` node"})
	}
}

// adapter shows the scope's values to CEL, loading each only when it is reached.
type adapter struct{}

func (a adapter) NativeToValue(value any) ref.Val {
	if v, ok := value.(ref.Val); ok {
		return v
	}
	value, err := load(value)
	if err != nil {
		return types.WrapErr(err)
	}
	switch v := value.(type) {
	case []any:
		return types.NewDynamicList(a, v)
	case map[string]any:
		return types.NewStringInterfaceMap(a, v)
	}
	return types.DefaultTypeAdapter.NativeToValue(value)
}

func fromCEL(value ref.Val) (_ any, err error) {
	switch v := value.(type) {
	case *types.Err:
		return nil, v
	case types.Null:
		return nil, nil
	case types.Bool, types.Int, types.Uint, types.String:
		return unwrap(v.Value())
	case types.Double:
		if number, finite := parseNumber(strconv.FormatFloat(float64(v), 'g', -1, 64)); finite {
			return number, nil
		}
		return nil, errors.New("the result is not a finite number")
	case types.Bytes:
		return string(v), nil
	case types.Timestamp, types.Duration:
		return v.ConvertToType(types.StringType).Value(), nil
	case *types.Optional:
		if !v.HasValue() {
			return nil, nil
		}
		return fromCEL(v.GetValue())
	case traits.Lister:
		list := make([]any, v.Size().(types.Int))
		for i := 0; i < len(list) && err == nil; i++ {
			list[i], err = fromCEL(v.Get(types.Int(i)))
		}
		return list, err
	case traits.Mapper:
		object := map[string]any{}
		for _, key := range sortedKeys(v) {
			if object[fmt.Sprint(key.Value())], err = fromCEL(v.Get(key)); err != nil {
				return nil, err
			}
		}
		return object, nil
	}
	return nil, fmt.Errorf("a %s is not a JSON value", value.Type().TypeName())
}

func sortedKeys(m traits.Mapper) (keys []ref.Val) {
	for it := m.Iterator(); it.HasNext() == types.True; {
		keys = append(keys, it.Next())
	}
	slices.SortFunc(keys, func(a, b ref.Val) int {
		if comparer, ok := a.(traits.Comparer); ok {
			if order, ok := comparer.Compare(b).(types.Int); ok {
				return int(order)
			}
		}
		return strings.Compare(a.Type().TypeName(), b.Type().TypeName())
	})
	return keys
}

func arithmetic() []string {
	return []string{operators.Add, operators.Subtract, operators.Multiply, operators.Divide}
}

// calculate is CEL's arithmetic, except that an integer may meet a fraction: the same JSON field
// can hold 1 in one run and 0.5 in the next.
func calculate(operator string, a, b ref.Val) ref.Val {
	if a.Type() == types.IntType && b.Type() == types.DoubleType || a.Type() == types.DoubleType && b.Type() == types.IntType {
		a, b = a.ConvertToType(types.DoubleType), b.ConvertToType(types.DoubleType)
	}
	if v, ok := a.(traits.Adder); ok && operator == operators.Add {
		return v.Add(b)
	} else if v, ok := a.(traits.Subtractor); ok && operator == operators.Subtract {
		return v.Subtract(b)
	} else if v, ok := a.(traits.Multiplier); ok && operator == operators.Multiply {
		return v.Multiply(b)
	} else if v, ok := a.(traits.Divider); ok && operator == operators.Divide {
		return v.Divide(b)
	}
	return types.NoSuchOverloadErr()
}

// functions are those that we add to CEL: three for authors, and those that the rewriter calls.
func functions() []cel.EnvOption {
	binary := func(name string, f func(a, b ref.Val) ref.Val) cel.EnvOption {
		return cel.Function(name, cel.Overload(name, []*cel.Type{cel.DynType, cel.DynType}, cel.DynType, cel.BinaryBinding(f)))
	}
	result := func(value any, err error) ref.Val {
		if err != nil {
			return types.WrapErr(err)
		}
		return adapter{}.NativeToValue(value)
	}
	text := []*cel.Type{cel.StringType}
	options := []cel.EnvOption{
		cel.Function("lines", cel.MemberOverload("string_lines", text, cel.ListType(cel.StringType), cel.UnaryBinding(func(v ref.Val) ref.Val {
			return types.NewStringList(adapter{}, strings.FieldsFunc(string(v.(types.String)), func(r rune) bool { return r == '\n' || r == '\r' }))
		}))),
		cel.Function("fromJSON", cel.Overload("from_json", text, cel.DynType, cel.UnaryBinding(func(v ref.Val) ref.Val {
			return result(parseJSON([]byte(v.(types.String))))
		}))),
		cel.Function("toJSON", cel.Overload("to_json", []*cel.Type{cel.DynType}, cel.StringType, cel.UnaryBinding(func(v ref.Val) ref.Val {
			value, err := fromCEL(v)
			if err == nil {
				value, err = toJSON(value)
			}
			return result(value, err)
		}))),
		binary(meterRange, func(v, meter ref.Val) ref.Val {
			if m, ok := v.(traits.Mapper); ok {
				v = types.NewRefValList(adapter{}, sortedKeys(m))
			}
			if list, ok := v.(traits.Lister); ok {
				meter.(*evaluation).charge(int(list.Size().(types.Int)), 0)
			}
			return v
		}),
		binary(meterResult, func(v, meter ref.Val) ref.Val {
			made, _ := v.(types.String)
			meter.(*evaluation).charge(0, len(made))
			return v
		}),
	}
	for _, operator := range arithmetic() {
		options = append(options, binary("@"+operator, func(a, b ref.Val) ref.Val { return calculate(operator, a, b) }))
	}
	return options
}
