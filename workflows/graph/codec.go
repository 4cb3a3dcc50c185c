package graph

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// schema is a JSON Schema.
type schema = map[string]any

// codec is one type of value in the format: how to read it, and how to describe it to an editor.
type codec[V any] struct {
	schema schema
	read   func(d *decoder, e entry) V
}

// field is one key of a mapping that fills a T.
type field[T any] struct {
	name     string
	schema   schema
	required bool
	read     func(d *decoder, e entry, into *T)
}

type fields[T any] []field[T]

func key[T, V any](name, doc string, c codec[V], place func(*T) *V) field[T] {
	return keyFunc(name, doc, c, func(into *T, value V) { *place(into) = value })
}

func keyFunc[T, V any](name, doc string, c codec[V], set func(*T, V)) field[T] {
	described := maps.Clone(c.schema)
	described["description"] = doc
	return field[T]{name: name, schema: described, read: func(d *decoder, e entry, into *T) { set(into, c.read(d, e)) }}
}

func required[T any](f field[T]) field[T] {
	f.required = true
	return f
}

func (fs fields[T]) names() []string {
	names := make([]string, len(fs))
	for i, f := range fs {
		names[i] = f.name
	}
	return names
}

func (fs fields[T]) index(name string) int {
	return slices.IndexFunc(fs, func(f field[T]) bool { return f.name == name })
}

func (fs fields[T]) schema() schema {
	properties, needed := schema{}, []string{}
	for _, f := range fs {
		properties[f.name] = f.schema
		if f.required {
			needed = append(needed, f.name)
		}
	}
	return schema{"type": "object", "properties": properties, "required": needed, "additionalProperties": false}
}

// fill reads a mapping, and reports whether it had all that it must and nothing unknown.
func (fs fields[T]) fill(d *decoder, owner entry, into *T) bool {
	if owner.value.Kind != yaml.MappingNode {
		d.mismatch(owner, "a mapping with keys such as "+strings.Join(fs.names()[:min(3, len(fs))], ", "))
		return false
	}
	entries, ok := d.entries(owner.value), true
	for _, e := range entries {
		if i := fs.index(e.key); i >= 0 {
			fs[i].read(d, e, into)
		} else {
			d.unknownKey(owner, e, fs.names())
			ok = false
		}
	}
	for _, f := range fs {
		if ok && f.required && find(entries, f.name).value == nil {
			d.fail(owner.line, fmt.Sprintf("%s has no `%s`", owner.key, f.name), fmt.Sprintf("add it (%s)", f.schema["description"]))
			ok = false
		}
	}
	return ok
}

// object reads a mapping into a copy of base. finish, if given, checks keys against each other.
func object[T any](base T, fs fields[T], finish func(*decoder, entry, *T)) codec[*T] {
	return codec[*T]{fs.schema(), func(d *decoder, e entry) *T {
		value, faults := base, d.faults
		if fs.fill(d, e, &value) && finish != nil && d.faults == faults {
			finish(d, e, &value)
		}
		return &value
	}}
}

// shorthand lets a scalar stand for a mapping with that one key.
func shorthand[V any](name string, c codec[V]) codec[V] {
	short := c.schema["properties"].(schema)[name]
	return codec[V]{schema{"anyOf": []any{short, c.schema}}, func(d *decoder, e entry) V {
		if e.value.Kind == yaml.ScalarNode && !isNull(e.value) {
			key := &yaml.Node{Kind: yaml.ScalarNode, Value: name, Line: e.line}
			e.value = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{key, e.value}, Line: e.line}
		}
		return c.read(d, e)
	}}
}

// list reads a sequence. One scalar is a list of one.
func list[V any](c codec[V]) codec[[]V] {
	return codec[[]V]{schema{"anyOf": []any{schema{"type": []string{"array", "null"}, "items": c.schema}, c.schema}}, func(d *decoder, e entry) (values []V) {
		switch {
		case isNull(e.value):
		case e.value.Kind == yaml.MappingNode:
			d.mismatch(e, "a list")
		case e.value.Kind == yaml.ScalarNode:
			values = append(values, c.read(d, e))
		default:
			for _, element := range e.value.Content {
				values = append(values, c.read(d, entry{e.key, element.Line, element}))
			}
		}
		return values
	}}
}

// dictionary reads a mapping whose keys the author chooses.
func dictionary[V any](checkKey func(string) error, c codec[V]) codec[map[string]V] {
	return codec[map[string]V]{schema{"type": []string{"object", "null"}, "additionalProperties": c.schema}, func(d *decoder, e entry) map[string]V {
		values := map[string]V{}
		for _, member := range d.members(e, checkKey) {
			values[member.key] = c.read(d, member)
		}
		return values
	}}
}

func (d *decoder) members(e entry, checkKey func(string) error) []entry {
	if e.value.Kind != yaml.MappingNode && !isNull(e.value) {
		d.mismatch(e, "a mapping from names to values")
	}
	members := d.entries(e.value)
	for _, member := range members {
		if err := checkKey(member.key); err != nil {
			d.fail(member.line, fmt.Sprintf("%q cannot be a name in %s", excerpt(member.key), e.key), err.Error())
		}
	}
	return members
}

// scalar reads a value that is fixed in the file. The error of parse is the remedy.
func scalar[V any](s schema, wanted string, parse func(d *decoder, text string) (V, error)) codec[V] {
	return codec[V]{s, func(d *decoder, e entry) (value V) {
		if e.value.Kind != yaml.ScalarNode || isNull(e.value) {
			d.mismatch(e, wanted)
			return value
		}
		value, err := parse(d, e.value.Value)
		if err != nil {
			d.fail(e.value.Line, fmt.Sprintf("%s cannot be %q", e.key, excerpt(e.value.Value)), err.Error())
		}
		return value
	}}
}

func anyScalar() schema { return schema{"type": []string{"string", "number", "boolean"}} }

func prose() codec[string] {
	return scalar(anyScalar(), "text", func(_ *decoder, text string) (string, error) { return text, nil })
}

// word reads text that takes no expressions, and that check, if given, accepts.
func word(check func(d *decoder, text string) error) codec[string] {
	return scalar(anyScalar(), "text", func(d *decoder, text string) (string, error) {
		switch {
		case strings.TrimSpace(text) == "":
			return text, remedy("give it a value, or remove it")
		case strings.Contains(text, openMark):
			return text, remedy("write the value itself: it is checked before the run, so it takes no ${{ }}")
		case check != nil:
			return text, check(d, text)
		}
		return text, nil
	})
}

func choice(options ...string) codec[string] {
	return scalar(schema{"enum": options}, "one of "+strings.Join(options, ", "), func(_ *decoder, text string) (string, error) {
		if lower := strings.ToLower(strings.TrimSpace(text)); slices.Contains(options, lower) {
			return lower, nil
		}
		return "", remedy(suggest(text, options))
	})
}

func boolean() codec[bool] {
	return scalar(schema{"type": "boolean"}, "true or false", func(_ *decoder, text string) (bool, error) {
		value, ok := parseBool(text)
		if !ok {
			return false, remedy("write true or false")
		}
		return value, nil
	})
}

func integer(least, most int) codec[int] {
	wanted := fmt.Sprintf("a whole number from %d to %d", least, most)
	return scalar(schema{"type": "integer", "minimum": least, "maximum": most}, wanted, func(_ *decoder, text string) (int, error) {
		value, err := strconv.Atoi(text)
		if err != nil || value < least || value > most {
			return 0, remedy("write " + wanted)
		}
		return value, nil
	})
}

func positive() codec[float64] {
	return scalar(schema{"type": "number", "exclusiveMinimum": 0}, "a number", func(_ *decoder, text string) (float64, error) {
		value, err := strconv.ParseFloat(text, 64)
		if err != nil || !(value > 0) || math.IsInf(value, 0) {
			return 0, remedy("write a number above 0, such as 2 or 0.5")
		}
		return value, nil
	})
}

func duration(least time.Duration) codec[time.Duration] {
	return scalar(schema{"type": []string{"string", "number"}}, "a duration", func(_ *decoder, text string) (time.Duration, error) {
		value, ok := parseDuration(text)
		if !ok || value < least {
			return 0, remedy("write a duration above zero, such as 30s, 5m, 2h or 7d")
		}
		return value, nil
	})
}

// parseDuration reads Go's durations, and also days and bare seconds.
func parseDuration(text string) (time.Duration, bool) {
	text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	days, rest, hasDays := strings.Cut(text, "d")
	if !hasDays {
		days, rest = "0", text
	} else if rest == "" {
		rest = "0"
	}
	const century = 100 * 365 * 24 * time.Hour
	hours, daysErr := time.ParseDuration(days + "h")
	value, restErr := time.ParseDuration(rest)
	return 24*hours + value, daysErr == nil && restErr == nil && min(hours, value) >= 0 && hours <= century/24 && value <= century
}

// remedy is an error whose text says what to do.
type remedy string

func (r remedy) Error() string { return string(r) }

func (d *decoder) mismatch(e entry, wanted string) {
	found, fix := "text", "write "+wanted
	switch {
	case isNull(e.value) || e.value.Kind == yaml.ScalarNode && strings.TrimSpace(e.value.Value) == "":
		found = "empty"
	case e.value.Kind == yaml.SequenceNode:
		found = "a list"
	case e.value.Kind == yaml.MappingNode:
		found = "a mapping"
	}
	if e.value.Style&yaml.FlowStyle != 0 && wanted == "text" {
		fix = "put text that starts with [ or { in quotes"
	}
	d.fail(e.line, fmt.Sprintf("%s is %s", e.key, found), fix)
}

func (d *decoder) unknownKey(owner, e entry, known []string) {
	if d.stopped {
		return
	}
	fix := suggest(e.key, known)
	if meant := d.format.foreign[e.key]; slices.Contains(known, meant) {
		fix = fmt.Sprintf("did you mean %q?", meant)
	} else if d.format.node.index(e.key) >= 0 {
		fix = "it belongs directly under a node: check its indentation"
	}
	d.fail(e.line, fmt.Sprintf("unknown key %q in %s", excerpt(e.key), owner.key), fix)
}
