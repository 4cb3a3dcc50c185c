package validator

import (
	"bytes"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// home stands for the user's home folder, whatever its real path.
const home = "/home/~"

// ReadFile returns a file's content, if there is such a file. The path is
// relative to the workspace unless the code gave an absolute one.
type ReadFile func(path string) ([]byte, bool)

// Workspace reads regular files beneath dir, and nothing else.
func Workspace(dir string) ReadFile {
	stored := folder(dir, time.Time{})
	return func(path string) ([]byte, bool) {
		file, ok := stored(path)
		return file.content, ok
	}
}

type storage func(path string) (storedFile, bool)

type storedFile struct {
	content []byte
	// old files have not changed since the run started.
	old bool
}

// folder never follows a link out of dir, waits on a pipe or reads far past MaxSize.
func folder(dir string, started time.Time) storage {
	return func(name string) (storedFile, bool) {
		if filepath.IsAbs(name) {
			name, _ = filepath.Rel(dir, name)
		}
		root, err := os.OpenRoot(dir)
		if err != nil {
			return storedFile{}, false
		}
		defer func() { _ = root.Close() }()
		file, err := root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			return storedFile{}, false
		}
		defer func() { _ = file.Close() }()
		var stat unix.Stat_t
		if unix.Fstat(int(file.Fd()), &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
			return storedFile{}, false
		}
		content, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
		// No step can set the change time. The kernel stamps it from a coarse clock.
		const clockTick = 20 * time.Millisecond
		changed := time.Unix(stat.Ctim.Unix()).Add(clockTick)
		return storedFile{content, changed.Before(started)}, err == nil
	}
}

// disk is the file system as the code has left it so far.
type disk struct {
	stored storage
	cwd    string
	// written maps a resolved path to what the code put there.
	written map[string]value
	// installed maps a program's name to a path in a bin folder that the code wrote.
	installed map[string]string
	// unpacked holds folders that received files whose names are not known.
	unpacked map[string]traits
	// running holds the scripts being read, so that one which calls itself is read once.
	running map[string]bool
}

func (d *disk) resolve(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(d.cwd, name)
}

func (c *checker) changeFolder(to string) {
	if c.cwd = c.resolve(to); len(c.cwd) > longestPath {
		c.cwd = hole
	}
}

// content returns what reading a file gives, without going to the workspace.
func (c *checker) content(name value) value {
	file := c.resolve(name.text)
	if isSocket(file) {
		return unknown().with(downloaded)
	}
	if v, ok := c.written[file]; ok {
		return v
	}
	if strings.ContainsAny(file, "*?[") && c.spend(len(c.written)*costPerStep) {
		first := ""
		for candidate := range c.written {
			if ok, _ := path.Match(file, candidate); ok && (first == "" || candidate < first) {
				first = candidate
			}
		}
		if first != "" {
			return c.written[first]
		}
	}
	return value{text: hole, file: file}
}

// load fills in a file's unread content from the workspace, if it is there.
func (c *checker) load(v value) (value, bool) {
	if v.file == "" {
		return v, true
	}
	if c.stored == nil || strings.Contains(v.file, hole) || c.spent > workBudget {
		return v, false
	}
	file, ok := c.stored(v.file)
	if !ok || !c.spend(len(file.content)) || isBinary(file.content) {
		return v, false
	}
	loaded := text(string(file.content))
	if file.old {
		loaded.traits = project
	}
	return loaded, true
}

// isBinary is the test that shells use before they read a file as a script.
func isBinary(content []byte) bool {
	firstLine, _, _ := bytes.Cut(content[:min(len(content), 80)], []byte("\n"))
	return bytes.IndexByte(firstLine, 0) >= 0
}

// write records that a file receives v.
func (c *checker) write(name, v value, appending bool) {
	file := c.resolve(name.text)
	if file == "/dev/null" || name.text == "" {
		return
	}
	c.overwrite(name)
	v.traits &= tainted | fragment
	if runsByItself(file) && v.file == "" {
		restore := c.waive(ruleSyntax | ruleEval | ruleDynamic)
		c.code(bash, quote(name.text), v, nil, value{})
		restore()
	}
	if appending {
		before, ok := c.load(c.content(name))
		if !ok {
			before = value{traits: fragment}
		}
		v = c.join([]value{before, v}, "").with(before.traits & fragment)
	}
	put(&c.written, file, v)
	if dir, program := path.Split(file); strings.HasSuffix(dir, "bin/") {
		put(&c.installed, program, file)
	}
}

// unpack records that dir receives files of unknown names, made from v.
func (c *checker) unpack(dir string, v value) {
	if v.is(tainted) {
		put(&c.unpacked, c.resolve(dir), v.traits&tainted)
	}
}

// unpackedInto returns the traits of what was unpacked in the folders above a file.
func (c *checker) unpackedInto(file string) (t traits) {
	for dir := file; len(c.unpacked) > 0 && dir != "." && dir != "/" && c.spend(len(dir)); {
		dir = path.Dir(dir)
		t |= c.unpacked[dir]
	}
	return t
}

// runsByItself reports whether a file is shell code that a login, git or cron will run.
func runsByItself(file string) bool {
	return oneOf(path.Base(file), ".bashrc .bash_profile .bash_login .bash_logout .profile .zshrc .zshenv .zprofile .envrc bash.bashrc rc.local") ||
		strings.Contains(file, ".git/hooks/") || strings.HasPrefix(file, "/etc/profile")
}

func isSocket(file string) bool {
	return strings.HasPrefix(file, "/dev/tcp/") || strings.HasPrefix(file, "/dev/udp/")
}

// languageOfFile goes by a file's shebang, else its extension. It returns "" for neither.
func languageOfFile(name, content string) string {
	if program := shebang(content); program != "" {
		if run, ok := interpreterNamed(program); ok {
			return dialect(run.language, name)
		}
	}
	extension := strings.TrimPrefix(path.Ext(name), ".")
	if !oneOf(strings.ToLower(extension), "sh bash py js jsx mjs cjs ts mts cts tsx sql") {
		return ""
	}
	lang, _ := Language(extension)
	return lang
}

// dialect lets the extension choose among the languages that a JavaScript runtime reads.
func dialect(lang, name string) string {
	if lang == javascript || lang == typescript {
		if byName := languageOfFile(name, ""); oneOf(byName, "javascript typescript tsx") {
			return byName
		}
	}
	return lang
}

// shebang returns the program that a script's first line names.
func shebang(content string) string {
	rest, ok := strings.CutPrefix(strings.TrimPrefix(content, "\ufeff"), "#!")
	if !ok {
		return ""
	}
	line, _, _ := strings.Cut(rest, "\n")
	for word := range strings.FieldsSeq(line) {
		if name := path.Base(word); name != "env" && word[0] != '-' && !strings.Contains(word, "=") {
			return name
		}
	}
	return ""
}
