package test

import (
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"autonomic/config"
	"autonomic/test/harness"
	"autonomic/test/need"
)

// manualPage is one Markdown file, taken apart.
type manualPage struct {
	name string
	// prose is all but the fenced blocks.
	prose  string
	blocks []manualBlock
}

type manualBlock struct {
	language, text string
	// before is the last line of prose before it.
	before string
}

func readManualPage(t *testing.T, name string) manualPage {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(need.Root(), name))
	if err != nil {
		t.Fatal(err)
	}
	page := manualPage{name: name}
	var fence, margin, before string
	for line := range strings.Lines(string(text)) {
		trimmed := strings.TrimSpace(line)
		switch {
		case fence == "" && strings.HasPrefix(trimmed, "```"):
			language := strings.TrimLeft(trimmed, "`")
			fence = strings.TrimSuffix(trimmed, language)
			margin, _, _ = strings.Cut(line, "`")
			page.blocks = append(page.blocks, manualBlock{language: language, before: before})
		case fence == "":
			if page.prose += line; trimmed != "" {
				before = trimmed
			}
		case trimmed == fence:
			fence = ""
		default:
			page.blocks[len(page.blocks)-1].text += strings.TrimPrefix(line, margin)
		}
	}
	return page
}

func readManual(t *testing.T) (pages []manualPage) {
	t.Helper()
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		names, _ := fs.Glob(os.DirFS(need.Root()), pattern)
		for _, name := range names {
			pages = append(pages, readManualPage(t, name))
		}
	}
	return pages
}

var (
	manualSpan    = regexp.MustCompile("`([^`\n]+)`")
	manualLink    = regexp.MustCompile(`\]\(([^)#\s]*)(?:#([^)\s]*))?\)`)
	manualHeading = regexp.MustCompile(`(?m)^#+ (.*)$`)
)

func TestManualLinks(t *testing.T) {
	t.Parallel()
	pages, readme := readManual(t), readManualPage(t, "README.md")
	anchors := map[string]bool{}
	for _, page := range pages {
		for _, heading := range manualHeading.FindAllStringSubmatch(page.prose, -1) {
			words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
			anchors[page.name+"#"+strings.ReplaceAll(words, " ", "-")] = true
		}
		if page.name != readme.name && !strings.Contains(readme.prose, "("+page.name+")") {
			t.Errorf("the README does not link to %s", page.name)
		}
	}
	for _, page := range pages {
		for _, link := range manualLink.FindAllStringSubmatch(manualSpan.ReplaceAllString(page.prose, "code"), -1) {
			if strings.Contains(link[1], "://") {
				continue
			}
			target := page.name
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page.name), link[1])
			}
			if _, err := os.Stat(filepath.Join(need.Root(), target)); err != nil || link[2] != "" && !anchors[target+"#"+link[2]] {
				t.Errorf("%s: the link %s leads nowhere", page.name, link[0][1:])
			}
		}
	}
}

func TestManualWorkflowsAndSettings(t *testing.T) {
	t.Parallel()
	u := harness.New(t)
	for _, page := range readManual(t) {
		for _, block := range page.blocks {
			var keys map[string]any
			var err error
			switch block.language {
			case "yaml":
				if result := u.Try("check", u.Flow(block.text)); result.Exit != 0 {
					t.Errorf("%s: %s\n%s", page.name, result.Stderr, block.text)
				}
			case "toml":
				if err = toml.Unmarshal([]byte(block.text), &keys); keys["exception"] != nil {
					u.Write("autonomic-exceptions.toml", block.text)
					u.Exits(0, "scan")
					break
				}
				_, err = config.LoadHome(filepath.Dir(u.Write("config.toml", block.text)))
			}
			if err != nil {
				t.Errorf("%s: %v\n%s", page.name, err, block.text)
			}
		}
	}
}

// Each key must be on the configuration page, or on a page that its table's row there links to.
func TestManualHasEverySetting(t *testing.T) {
	t.Parallel()
	index := readManualPage(t, "docs/configuration.md")
	for table := range reflect.TypeFor[config.Config]().Fields() {
		if table.Type.Kind() != reflect.Struct {
			continue
		}
		name := table.Tag.Get("toml")
		row := regexp.MustCompile("(?m)^\\| `\\[" + name + "\\]` .*$").FindString(index.prose)
		if row == "" {
			t.Errorf("docs/configuration.md has no row for [%s]", name)
		}
		pages := []manualPage{index}
		for _, link := range manualLink.FindAllStringSubmatch(row, -1) {
			if link[1] != "" {
				pages = append(pages, readManualPage(t, "docs/"+link[1]))
			}
		}
		for field := range table.Type.Fields() {
			key := regexp.MustCompile(`\b` + field.Tag.Get("toml") + `\b`)
			if !slices.ContainsFunc(pages, func(page manualPage) bool { return slices.ContainsFunc(page.code(), key.MatchString) }) {
				t.Errorf("[%s] %s is not documented", name, field.Tag.Get("toml"))
			}
		}
	}
}

// code lists a page's spans of code, and the lines of its blocks.
func (p manualPage) code() (pieces []string) {
	for _, span := range manualSpan.FindAllStringSubmatch(p.prose, -1) {
		pieces = append(pieces, span[1])
	}
	for _, block := range p.blocks {
		pieces = append(pieces, strings.Split(block.text, "\n")...)
	}
	return pieces
}

// hasCommands is in the help of a command that has others beneath it.
const hasCommands = "[command]"

// commandHelp gives the help of every command, by its path, such as "autonomic memory route".
func commandHelp(u *harness.User, path string, help map[string]string) map[string]string {
	help[path] = u.Exits(0, append(strings.Fields(path)[1:], "--help")...).Stdout
	if !strings.Contains(help[path], hasCommands) {
		return help
	}
	offered := u.Exits(0, slices.Concat([]string{"__completeNoDesc"}, strings.Fields(path)[1:], []string{""})...).Stdout
	names, _, _ := strings.Cut(offered, ":")
	for _, name := range strings.Fields(names) {
		commandHelp(u, path+" "+name, help)
	}
	return help
}

func TestManualCommandsAndFlags(t *testing.T) {
	t.Parallel()
	help := commandHelp(harness.New(t), "autonomic", map[string]string{})
	call := regexp.MustCompile(`(?:^|^\$ |[|(] ?|&& |bin/|^\s+)autonomic ([^|#)&;<>]*)`)
	flag, word := regexp.MustCompile(`(?:^|[ \[])(--[a-z][a-z-]*)`), regexp.MustCompile(`^[a-z]+$`)
	listed := map[string]bool{}
	for _, page := range readManual(t) {
		for _, piece := range page.code() {
			// A table of commands may leave the program's name out.
			if first, _, _ := strings.Cut(piece, " "); help["autonomic "+first] != "" && flag.MatchString(piece) {
				piece = "autonomic " + piece
			}
			for _, found := range call.FindAllStringSubmatch(piece, -1) {
				line, _, _ := strings.Cut(found[1], " -- ")
				path, rest := "autonomic", strings.Fields(line)
				for len(rest) > 0 && help[path+" "+rest[0]] != "" {
					path, rest = path+" "+rest[0], rest[1:]
				}
				listed[path] = listed[path] || page.name == "docs/commands.md"
				if len(rest) > 0 && word.MatchString(rest[0]) && strings.Contains(help[path], hasCommands) {
					t.Errorf("%s: `%s`: %s has no command %s", page.name, piece, path, rest[0])
				}
				for _, name := range flag.FindAllStringSubmatch(line, -1) {
					if !strings.Contains(help[path], " "+name[1]+" ") {
						t.Errorf("%s: `%s`: %s has no flag %s", page.name, piece, path, name[1])
					}
				}
			}
		}
	}
	for path, text := range help {
		if !listed[path] && !strings.Contains(text, hasCommands) && !strings.Contains(path, " completion ") && path != "autonomic help" {
			t.Errorf("docs/commands.md lacks `%s`", path)
		}
	}
}
