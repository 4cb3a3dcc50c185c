package graph

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Bind fills defaults, converts strings to the declared types, and refuses unknown or missing inputs.
func (w *Workflow) Bind(given map[string]any) (map[string]any, error) {
	var faults []error
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if w.input(name) == nil {
			faults = append(faults, fmt.Errorf("the workflow %s has no input %q; %s", w.Name, excerpt(name), suggest(name, w.inputNames())))
		}
	}
	bound := make(map[string]any, len(w.Inputs))
	for _, in := range w.Inputs {
		value, err := in.convert(given[in.Name])
		switch {
		case err != nil:
			faults = append(faults, err)
		case value != nil:
			bound[in.Name] = value
		case in.Required:
			faults = append(faults, fmt.Errorf("the workflow %s needs the input %q; give it as --input %s=VALUE", w.Name, in.Name, in.Name))
		default:
			bound[in.Name] = in.Default
		}
	}
	if len(faults) > 0 {
		return nil, errors.Join(faults...)
	}
	return bound, nil
}

func (w *Workflow) input(name string) *Input {
	if i := slices.IndexFunc(w.Inputs, func(in Input) bool { return in.Name == name }); i >= 0 {
		return &w.Inputs[i]
	}
	return nil
}

func (w *Workflow) inputNames() []string {
	names := make([]string, len(w.Inputs))
	for i, in := range w.Inputs {
		names[i] = in.Name
	}
	return names
}

func (in *Input) convert(given any) (any, error) {
	value, err := plainValue(given)
	if err != nil || value == nil || in.Type == typeAny {
		return value, err
	}
	text, isText := value.(string)
	switch {
	case in.Type == typeString && typeOf(value) != typeList && typeOf(value) != typeObject:
		return toText(value)
	case !isText:
	case in.Type == typeBoolean:
		if truth, ok := parseBool(text); ok {
			value = truth
		}
	case in.Type == typeInteger || in.Type == typeNumber:
		if number, ok := parseNumber(strings.TrimSpace(text)); ok {
			value = number
		}
	default:
		if parsed, err := parseJSON([]byte(text)); err == nil {
			value = parsed
		}
	}
	if found := typeOf(value); found == in.Type || found == typeInteger && in.Type == typeNumber {
		return value, nil
	}
	shown, _ := toJSON(given)
	hint := map[string]string{typeList: `, such as ["a","b"]`, typeObject: `, such as {"a":1}`, typeBoolean: ", true or false"}[in.Type]
	return nil, fmt.Errorf("the input %q must be %s%s, not %s", in.Name, withArticle(in.Type), hint, excerpt(shown))
}

func inputs(spec fields[Input]) codec[[]Input] {
	bare := schema{"not": schema{"type": "object"}}
	s := schema{"type": []string{"object", "null"}, "additionalProperties": schema{"anyOf": []any{spec.schema(), bare}}}
	return codec[[]Input]{s, func(d *decoder, e entry) (declared []Input) {
		const most = 1000
		members := d.members(e, checkName)
		if len(members) > most {
			d.stop(e.line, fmt.Sprintf("there are more than the limit of %d inputs", most), "pass an object")
			return nil
		}
		for _, member := range members {
			d.noteName(member.key)
			declared = append(declared, d.input(member, spec))
		}
		return declared
	}}
}

func (d *decoder) input(e entry, spec fields[Input]) Input {
	in, fallback := Input{Name: e.key, Required: true}, e.value
	if e.value.Kind == yaml.MappingNode {
		fallback = d.lookup(e.value, "default")
		in.Required = fallback == nil
		spec.fill(d, entry{"input " + e.key, e.line, e.value}, &in)
	} else {
		in.Required = isNull(fallback)
	}
	in.Type = cmp.Or(map[string]string{"int": typeInteger, "bool": typeBoolean, "array": typeList}[in.Type], in.Type)
	if fallback == nil || isNull(fallback) {
		in.Type = cmp.Or(in.Type, typeAny)
		return in
	}
	value := scalarValue(fallback)
	if fallback.Kind != yaml.ScalarNode {
		value, _ = parseJSON(d.appendJSON(nil, fallback))
	} else if in.Type == typeString {
		value = fallback.Value
	}
	if in.Type == "" {
		if in.Type = typeOf(value); in.Type == typeInteger && fallback.Tag == "!!float" {
			in.Type = typeNumber
		}
	}
	var err error
	if in.Default, err = in.convert(value); err != nil {
		d.fail(fallback.Line, err.Error(), "change the default, or the type")
	}
	if text, _ := toText(value); strings.Contains(text, openMark) {
		d.fail(fallback.Line, "an input's default takes no ${{ }}", "write the value itself")
	}
	in.Required = false // a default meets the need
	return in
}
