package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"strings"
)

func parseYarnLock(f *file, data []byte) error {
	decode := decodeYarnClassic
	if bytes.HasPrefix(data, []byte("__metadata:")) || bytes.Contains(data, []byte("\n__metadata:")) {
		decode = decodeYAML
	}
	documents, err := decode(data)
	for _, root := range documents {
		delete(root, "__metadata")
		for header, entry := range root.sorted() {
			if err := f.addYarnEntry(header, asTable(entry)); err != nil {
				return err
			}
		}
	}
	return err
}

// addYarnEntry reads an entry of either generation. Its header lists the requests that it answers.
func (f *file) addYarnEntry(header string, entry table) error {
	var keys []string
	for request := range strings.SplitSeq(header, ",") {
		keys = append(keys, yarnKey(splitName(strings.Trim(request, `" `))))
	}
	request, _, _ := strings.Cut(header, ",")
	name, spec := splitName(strings.Trim(request, `" `))
	address := entry.text("resolved")
	if resolution := entry.text("resolution"); resolution != "" {
		resolution, parameters, _ := strings.Cut(resolution, "::")
		values, _ := url.ParseQuery(parameters)
		name, spec = splitName(resolution)
		address = values.Get("__archiveUrl")
	}
	if entry.text("version") == "" {
		return fmt.Errorf("the entry %s has no version", header)
	}
	w := npmWant(name, spec)
	if w.source != Registry && address == "" {
		address = spec
	}
	n := f.addLocked(w.name, entry.text("version"), address, keys...)
	if n.unlisted = strings.HasPrefix(spec, "workspace:"); w.source == Path {
		n.Source = Path
	}
	// Berry installs what "resolution" says, whatever "version" claims.
	if entry["resolution"] != nil && strings.HasPrefix(spec, "npm:") {
		n.Version = w.text
	}
	for _, section := range []string{"dependencies", "optionalDependencies"} {
		for need, spec := range entry.at(section).sorted() {
			n.needs = append(n.needs, yarnKey(need, asText(spec)))
		}
	}
	return nil
}

func yarnKey(name, spec string) string { return name + "@" + strings.TrimPrefix(spec, "npm:") }

// decodeYarnClassic reads Yarn 1's format: "key value" and "key:" lines, nested by indentation.
func decodeYarnClassic(data []byte) ([]table, error) {
	type level struct {
		indent  int
		entries table
	}
	stack := []level{{-1, table{}}}
	for i, line := range strings.Split(string(data), "\n") {
		content := strings.TrimSpace(line)
		if strings.Contains(content, "\r") {
			return nil, atLine(i+1, errors.New("a line ends in a bare carriage return"))
		}
		if content == "" || content[0] == '#' {
			continue
		}
		indent := len(line) - len(strings.TrimLeft(line, " \t"))
		for stack[len(stack)-1].indent >= indent {
			stack = stack[:len(stack)-1]
		}
		parent := stack[len(stack)-1].entries
		key, value, hasValue := strings.Cut(content, " ")
		if header, opens := strings.CutSuffix(content, ":"); opens {
			entries := map[string]any{}
			parent[header], stack = entries, append(stack, level{indent, entries})
		} else if hasValue && len(stack) > 1 && strings.Count(content, `"`)%2 == 0 {
			parent[strings.Trim(key, `":`)] = strings.Trim(value, `" `)
		} else {
			return nil, atLine(i+1, errors.New(`expected "name@range:" or an indented "key value"`))
		}
	}
	return []table{stack[0].entries}, nil
}
