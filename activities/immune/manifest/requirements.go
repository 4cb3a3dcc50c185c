package manifest

import (
	"bytes"
	"fmt"
	"iter"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// requirementSet is a requirements file and all that it includes.
type requirementSet struct {
	*file
	visited     map[inclusion]bool
	required    []requirement
	constraints []requirement
	// hashed is set where pip would refuse any package that is not listed.
	hashed bool
}

type inclusion struct {
	path       string
	constrains bool
}

type requirement struct {
	want
	path string
	line int
}

const maxIncludes = 1000

var codingComment = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)^#.*?coding[:=]\s*([-\w.]+)`) })

// codingComments searches the first two lines.
func codingComments(data []byte) [][][]byte {
	lines := bytes.SplitAfterN(data, []byte("\n"), 3)
	return codingComment().FindAllSubmatch(bytes.Join(lines[:min(len(lines), 2)], nil), -1)
}

func parseRequirements(f *file, data []byte) error {
	set := requirementSet{file: f, visited: map[inclusion]bool{{path: f.path}: true}}
	if err := set.parse(inclusion{path: f.path}, data); err != nil {
		return err
	}
	// A constraint narrows what is required. A pinned one is checked even if nothing here
	// requires it, since that is how transitive dependencies are locked.
	narrowing := map[string][]string{}
	for _, c := range set.constraints {
		if p, err := f.resolve(c.want); err != nil || p.Range == nil || c.source != Registry {
			set.required = append(set.required, c)
		}
		if c.source == Registry && c.text != "" {
			narrowing[c.name] = append(narrowing[c.name], c.text)
		}
	}
	for _, r := range set.required {
		if p, err := f.resolve(r.want); err == nil && p.Range != nil {
			r.text = strings.Trim(r.text+","+strings.Join(narrowing[r.name], ","), ",")
		}
		origin := file{Inventory: f.Inventory, path: r.path, format: f.format}
		if err := origin.addResolved(r.want, r.line); err != nil {
			return fmt.Errorf("line %d of %s: %w", r.line, r.path, err)
		}
		f.Inventory = origin.Inventory
	}
	if slices.ContainsFunc(f.Packages, func(p *Package) bool { return p.Range != nil }) {
		f.skip("", unlocked)
	} else if len(f.Packages) > 0 && !set.hashed {
		f.skip("", "packages that its pins need, if it does not list them too")
	}
	return nil
}

func (s *requirementSet) parse(from inclusion, data []byte) error {
	// pip obeys a coding comment, and in UTF-7, say, a comment can hold a line break.
	for _, match := range codingComments(data) {
		coding := strings.ToLower(strings.NewReplacer("-", "", "_", "").Replace(string(match[1])))
		if !slices.Contains([]string{"utf8", "utf8sig", "ascii", "latin1", "iso88591", "cp1252"}, coding) {
			return fmt.Errorf("it declares the encoding %q; save it as UTF-8", match[1])
		}
	}
	for number, line := range logicalLines(string(data)) {
		if err := s.parseLine(from, number, line); err != nil {
			return atLine(number, err)
		}
	}
	return nil
}

func (s *requirementSet) parseLine(from inclusion, number int, line string) error {
	if line[0] == '-' {
		return s.parseOptions(from, number, line)
	}
	line, options, _ := strings.Cut(line, " -")
	s.hashed = s.hashed || strings.Contains(options, "-hash")
	if strings.Contains(line, "${") && !strings.Contains(line, "://") {
		s.skip(line, "it depends on an environment variable")
		return nil
	}
	w, err := parseRequirement(line)
	if from.constrains {
		s.constraints = append(s.constraints, requirement{w, from.path, number})
	} else {
		s.required = append(s.required, requirement{w, from.path, number})
	}
	return err
}

func (s *requirementSet) parseOptions(from inclusion, number int, line string) error {
	for words := splitOptions(line); len(words) > 0; words = words[1:] {
		option, value, attached := strings.Cut(words[0], "=")
		if short := words[0]; len(short) > 2 && short[0] == '-' && short[1] != '-' {
			option, value, attached = short[:2], short[2:], true
		}
		if !attached && len(words) > 1 && !strings.HasPrefix(words[1], "-") {
			value, words = words[1], words[1:]
		}
		switch option {
		case "-r", "--requirement", "-c", "--constraint":
			if err := s.include(from, value, option == "-c" || option == "--constraint"); err != nil {
				return fmt.Errorf("%s %s: %w", option, value, err)
			}
		case "-e", "--editable":
			s.required = append(s.required, requirement{want{name: addressName(value), source: addressSource(value)}, from.path, number})
			return nil
		case "-i", "--index-url", "--extra-index-url", "--no-index", "-f", "--find-links", "--trusted-host",
			"--pre", "--prefer-binary", "--no-binary", "--only-binary", "--require-hashes", "--use-feature",
			"--hash", "-C", "--config-settings", "--global-option", "--no-deps", "--all-releases", "--only-final":
		default:
			return fmt.Errorf("%.40q is not an option of a requirements file", option)
		}
	}
	return nil
}

// splitOptions splits at spaces outside quotes. A backslash becomes a slash, as in a Windows path.
func splitOptions(line string) (words []string) {
	var quote rune
	for _, word := range strings.FieldsFunc(line, func(r rune) bool {
		if r == quote {
			quote = 0
		} else if quote == 0 && (r == '"' || r == '\'') {
			quote = r
		}
		return quote == 0 && r == ' '
	}) {
		words = append(words, strings.NewReplacer(`"`, "", "'", "", `\`, "/").Replace(word))
	}
	return words
}

func (s *requirementSet) include(from inclusion, name string, constrains bool) error {
	if addressSource(name) != Path {
		s.skip(addressName(name), "a requirements file at a remote address")
		return nil
	}
	next := inclusion{name, constrains}
	if !path.IsAbs(name) {
		next.path = path.Join(path.Dir(from.path), name)
	}
	if s.visited[next] {
		return nil
	}
	if s.visited[next] = true; len(s.visited) > maxIncludes {
		return fmt.Errorf("more than %d files are included", maxIncludes)
	}
	data, err := s.readText(next.path)
	if err != nil {
		return err
	}
	return s.parse(next, data)
}

// logicalLines yields lines as pip sees them: continuations joined, comments and blank lines dropped.
// Python ends a line at more characters than most editors do, which could hide one in a comment.
func logicalLines(text string) iter.Seq2[int, string] {
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\v", "\n", "\f", "\n", "\x1c", "\n", "\x1d", "\n", "\x1e", "\n",
		"\u0085", "\n", "\u2028", "\n", "\u2029", "\n", "\t", " ", "\u00a0", " ").Replace(text)
	return func(yield func(int, string) bool) {
		var joined strings.Builder
		start := 1
		for i, line := range strings.Split(text+"\n", "\n") {
			if strings.HasPrefix(strings.TrimSpace(line), "#") {
				line = ""
			}
			// Spaces after a backslash hide nothing: pip would refuse the file.
			line, continues := strings.CutSuffix(strings.TrimRight(line, " "), `\`)
			if _, comment, _ := strings.Cut(line, " #"); comment != "" {
				continues = false
			}
			if joined.WriteString(line); continues {
				continue
			}
			whole, _, _ := strings.Cut(joined.String(), " #")
			if whole = strings.TrimSpace(whole); whole != "" && !yield(start, whole) {
				return
			}
			joined.Reset()
			start = i + 2
		}
	}
}
