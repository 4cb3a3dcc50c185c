package guard

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// madeMark is the file that marks a git folder as made by a step.
const madeMark = "made-in-sandbox"

// maxConfig bounds what is read of a git config or .git file.
const maxConfig = 1 << 20

// gitControls are the entries of a git folder that make git run a program,
// use another folder, or talk to another remote.
var gitControls = []string{
	"config", "config.worktree", "hooks", "commondir", "gitdir", "remotes", "branches", "objects/info/alternates", madeMark,
}

// isGitDir follows git's own test, which also finds a bare repository under any name.
func isGitDir(f *folder) bool {
	return strings.HasSuffix(f.path, "/.git") || f.has("HEAD") && (f.has("commondir") || f.has("objects") && f.has("refs"))
}

func (s *surveyor) visitGitDir(f *folder) place {
	if s.wasMade(f.path, f.has(madeMark)) {
		s.madeDirs = append(s.madeDirs, f.path)
		return madeRepository
	}
	s.trusted[f.path] = true
	// Git takes the user's other worktrees, which a step cannot see, for abandoned, and would prune them.
	if back := strings.TrimSpace(readSmall(f.path + "/gitdir")); back != "" && f.has("commondir") {
		tree := filepath.Dir(from(f.path, back))
		if tree = cmp.Or(resolve(tree), tree); !Within(tree, s.guard.workspace) && !Within(s.guard.workspace, tree) {
			s.protected[f.path] = true
		}
	}
	for _, control := range gitControls {
		s.match(f, strings.Split(control, "/"), 0)
	}
	s.protectNamedBy(f.path+"/config", f.path, 0)
	return trustedRepository
}

// protectNamedBy protects the hooks folder and the included files that a trusted config names.
func (s *surveyor) protectNamedBy(config, gitDir string, depth int) {
	for _, setting := range parseConfig(readSmall(config)) {
		path := strings.Trim(setting.value, `"`)
		switch {
		case setting.section == "core" && setting.key == "hookspath":
			// husky points git at .husky/_, and keeps the hooks proper beside that.
			path = strings.TrimSuffix(from(filepath.Dir(gitDir), path), "/_")
		case strings.HasPrefix(setting.section, "include") && setting.key == "path" && depth < maxLinks:
			path = from(filepath.Dir(config), path)
			s.protectNamedBy(path, gitDir, depth+1)
		default:
			continue
		}
		for _, x := range s.guard.indexes {
			if rest, ok := strings.CutPrefix(path, x.path+"/"); ok {
				s.match(x.root, strings.Split(rest, "/"), 0)
			}
		}
	}
}

// visitGitFile handles a .git that is a file or a link, and so points to a git folder.
func (s *surveyor) visitGitFile(path string) {
	target := s.folderAt(gitFileTarget(path))
	if s.wasMade(path, target != nil && target.has(madeMark)) {
		s.madeFiles = append(s.madeFiles, path)
		return
	}
	s.trusted[path], s.protected[path] = true, true
}

// gitFileTarget returns the folder that a .git file names, if no link is on the way.
func gitFileTarget(path string) string {
	named, ok := strings.CutPrefix(readSmall(path), "gitdir: ")
	if !ok {
		return ""
	}
	return plainPath(filepath.Dir(path), named)
}

// plainPath resolves a path that a git file names. It returns nothing if the
// path has a link in it, or could be given one without its meaning seeming to change.
func plainPath(dir, named string) string {
	named = strings.TrimRight(named, "\r\n")
	if path := from(dir, named); filepath.Clean(named) == named && resolve(path) == path {
		return path
	}
	return ""
}

func from(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

// OuterRepository returns what git needs from outside the workspace: the git
// folder of a linked worktree, a submodule or an enclosing repository, and in
// the last case its working tree. A .git file counts only if the folder that it
// names points back, so a forged one cannot open another repository to a step.
func OuterRepository(workspace, home string, hidden []string) (gitDir, top string) {
	// A repository of the whole home, as for dotfiles, is no part of the project.
	for top = workspace; top == workspace || !Within(home, top) && !slices.Contains(hidden, top); top = filepath.Dir(top) {
		var stat unix.Stat_t
		if unix.Lstat(top+"/.git", &stat) != nil {
			continue
		}
		if gitDir = top + "/.git"; stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			gitDir = linkedGitDir(top)
		}
		if gitDir == "" || int(stat.Uid) != os.Geteuid() || Within(gitDir, workspace) || resolve(gitDir+"/HEAD") == "" {
			break
		}
		if top == workspace {
			top = ""
		}
		return gitDir, top
	}
	return "", ""
}

func linkedGitDir(top string) string {
	named, ok := strings.CutPrefix(strings.TrimSpace(readSmall(top+"/.git")), "gitdir: ")
	dir := resolve(from(top, named))
	if !ok || dir == "" {
		return ""
	}
	if back := strings.TrimSpace(readSmall(dir + "/gitdir")); back != "" && resolve(from(dir, back)) == top+"/.git" &&
		filepath.Base(filepath.Dir(dir)) == "worktrees" {
		return filepath.Dir(filepath.Dir(dir))
	}
	for _, setting := range parseConfig(readSmall(dir + "/config")) {
		if setting.section == "core" && setting.key == "worktree" && resolve(from(dir, setting.value)) == top {
			return dir
		}
	}
	return ""
}

// readSmall returns the start of a regular file, without following links or waiting on a FIFO.
func readSmall(path string) string {
	fd, err := openBeneath(path, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return ""
	}
	file := os.NewFile(uintptr(fd), path)
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	content, _ := io.ReadAll(io.LimitReader(file, maxConfig))
	return string(content)
}
