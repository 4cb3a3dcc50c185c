package graph

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
)

// MaxValueBytes bounds a step's output where an expression needs it in memory.
// Template.Reader streams a plain reference of any size.
const MaxValueBytes = 64 << 20

// Names of JSON's types.
const (
	typeString  = "string"
	typeInteger = "integer"
	typeNumber  = "number"
	typeBoolean = "boolean"
	typeList    = "list"
	typeObject  = "object"
	typeNull    = "null"
	typeAny     = "any"
)

// Scope is what an expression can see. A value in it is plain JSON, a Lookup, a Lazy or a Blob.
type Scope struct {
	Inputs, Run map[string]any
	Item        any
	Pass        int
	Rejection   string
	Nodes       Lookup // the siblings, and then what the enclosing loops see
	Previous    Lookup // the innermost loop's last pass; nil on the first
}

// Lookup gives the results of a node. Those that it leaves out are null.
type Lookup func(id string) (map[string]any, bool)

// Lazy is a result that is computed only if an expression reads it.
type Lazy func() (any, error)

// Blob is text on disk.
type Blob interface {
	Open() (io.ReadCloser, error)
	Size() int64
}

// unwrap resolves the outer layer of a value to nil, bool, int64, float64, string, []any,
// map[string]any, Lookup or Blob.
func unwrap(value any) (any, error) {
	switch v := value.(type) {
	case nil, bool, int64, string, []any, map[string]any, Lookup, Blob:
		return v, nil
	case int:
		return int64(v), nil
	case float64:
		if v == math.Trunc(v) && math.Abs(v) <= 1<<53 {
			return int64(v), nil
		}
		return v, nil
	case json.Number:
		if number, ok := parseNumber(v.String()); ok {
			return number, nil
		}
		return v.String(), nil
	case Lazy:
		computed, err := v()
		if err != nil {
			return nil, err
		}
		return unwrap(computed)
	case func() (any, error):
		return unwrap(Lazy(v))
	case func(string) (map[string]any, bool):
		return Lookup(v), nil
	case []map[string]any:
		list := make([]any, len(v))
		for i := range v {
			list[i] = v[i]
		}
		return list, nil
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return parseJSON(encoded)
}

// load is unwrap that also reads a Blob.
func load(value any) (any, error) {
	value, err := unwrap(value)
	blob, onDisk := value.(Blob)
	if err != nil || !onDisk {
		return value, err
	}
	if blob.Size() > MaxValueBytes {
		return nil, fmt.Errorf("the output has %d MiB and an expression can hold %d; pass it alone as `stdin`, which has no limit", blob.Size()>>20, MaxValueBytes>>20)
	}
	file, err := blob.Open()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var text strings.Builder
	text.Grow(int(blob.Size()))
	_, err = io.Copy(&text, file)
	return text.String(), err
}

// plainValue copies a value into plain JSON types.
func plainValue(value any) (any, error) {
	value, err := load(value)
	switch v := value.(type) {
	case []any:
		list := make([]any, len(v))
		for i := 0; i < len(v) && err == nil; i++ {
			list[i], err = plainValue(v[i])
		}
		return list, err
	case map[string]any:
		object := make(map[string]any, len(v))
		for name, member := range v {
			if object[name], err = plainValue(member); err != nil {
				return nil, err
			}
		}
		return object, nil
	}
	return value, err
}

func typeOf(value any) string {
	switch value.(type) {
	case nil:
		return typeNull
	case bool:
		return typeBoolean
	case int64:
		return typeInteger
	case float64:
		return typeNumber
	case []any:
		return typeList
	case map[string]any, Lookup:
		return typeObject
	}
	return typeString
}

func withArticle(typeName string) string {
	switch typeName {
	case typeNull:
		return typeName
	case typeInteger, typeObject:
		return "an " + typeName
	}
	return "a " + typeName
}

// toText renders a plain value: a string as it is, null as nothing, and the rest as JSON.
func toText(value any) (string, error) {
	if text, ok := value.(string); ok || value == nil {
		return text, nil
	}
	return toJSON(value)
}

func toJSON(value any) (string, error) {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return strings.TrimSuffix(out.String(), "\n"), err
}

func parseJSON(text []byte) (any, error) {
	if !json.Valid(text) {
		return nil, json.Unmarshal(text, new(any))
	}
	var value any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	return plainValue(value)
}

func parseNumber(text string) (any, bool) {
	if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
		return whole, true
	}
	number, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		return nil, false
	}
	value, _ := unwrap(number)
	return value, true
}

func parseBool(text string) (value, ok bool) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "on", "1":
		return true, true
	case "false", "no", "off", "0":
		return false, true
	}
	return false, false
}
