package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"reflect"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 1 << 20

// settingError is a bad value for a key, written as "table.key".
type settingError struct{ key, problem string }

func (e *settingError) Error() string { return e.key + ": " + e.problem }

// bad reports a wrong value. Load adds the file and the key's line.
func bad(key, format string, args ...any) error {
	return &settingError{key, fmt.Sprintf(format, args...)}
}

// checkListen checks a host:port to listen on.
func checkListen(key, address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return bad(key, "%q is not an address; write host:port, as in \"127.0.0.1:0\"", address)
	}
	return nil
}

// checkURL checks an optional HTTP address.
func checkURL(key, address string) error {
	if address == "" {
		return nil
	}
	if u, err := url.Parse(address); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return bad(key, "not a web address; begin it with http:// or https://")
	}
	return nil
}

func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err == nil && len(text) > maxFileBytes {
		err = fmt.Errorf("%s: larger than the limit of 1 MiB; check that it is the right file", path)
	}
	return text, err
}

func decode(text []byte, c *Config) error {
	err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(c)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		first := unknown.Errors[0]
		line, _ := first.Position()
		key := strings.Join(first.Key(), ".")
		return fmt.Errorf("%s:%d: unknown setting %q; %s", c.File(), line, key, suggest(key))
	}
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return fmt.Errorf("%s:%d: %s", c.File(), line, explainSyntax(syntax, strings.Split(string(text), "\n")[line-1]))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", c.File(), err)
	}
	return nil
}

// explainSyntax names the causes that are hard to see in an editor, and else gives the parser's words.
func explainSyntax(err *toml.DecodeError, line string) string {
	switch {
	case strings.Contains(strings.TrimSuffix(line, "\r"), "\r"):
		return "a line ends in a bare carriage return; save the file with LF or CRLF line ends"
	case strings.HasPrefix(line, "```"):
		return "this is a Markdown fence; remove it"
	case strings.Contains(line, "\u00a0"):
		return "this line holds a no-break space, as text from a web page may; type a plain space in its place"
	}
	return strings.TrimPrefix(err.Error(), "toml: ") + "; write text in double quotes, and numbers, true and false without them"
}

// suggest names the known key nearest to an unknown one, or the same key in another table.
func suggest(unknown string) string {
	advice, nearest := "see docs/configuration.md for the settings", 4
	_, leaf, _ := strings.Cut(unknown, ".")
	consider := func(key string, distance int) {
		if distance < nearest {
			advice, nearest = fmt.Sprintf("did you mean %q?", key), distance
		}
	}
	for section := range reflect.TypeFor[Config]().Fields() {
		if section.Type.Kind() != reflect.Struct {
			continue
		}
		name := section.Tag.Get("toml")
		consider(name, levenshtein.ComputeDistance(unknown, name))
		for field := range section.Type.Fields() {
			key := field.Tag.Get("toml")
			consider(name+"."+key, levenshtein.ComputeDistance(unknown, name+"."+key))
			if key != "" && (key == leaf || key == unknown) {
				consider(name+"."+key, 1)
			}
		}
	}
	return advice
}

// locate puts the file, and the line of the setting at fault, in front of an error.
func locate(file string, text []byte, err error) error {
	if err == nil {
		return nil
	}
	if setting, ok := errors.AsType[*settingError](err); ok {
		var parser unstable.Parser
		parser.Reset(text)
		section := ""
		for parser.NextExpression() {
			node, key, line := parser.Expression(), "", 0
			for parts := node.Key(); parts.Next(); {
				key += string(parts.Node().Data) + "."
				line = parser.Shape(parts.Node().Raw).Start.Line
			}
			if node.Kind != unstable.KeyValue {
				section, key = key, ""
			}
			if strings.EqualFold(section+key, setting.key+".") {
				return fmt.Errorf("%s:%d: %w", file, line, err)
			}
		}
	}
	return fmt.Errorf("%s: %w", file, err)
}
