package immune

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"autonomic/activities/immune/manifest"
)

const maxFolders = 1_000_000

// listing is what matters of one folder. Its paths are from the workspace's root.
type listing struct {
	stamp                     stamp
	folders, manifests, links []string
}

// discover returns the workspace's manifests, and the places that it left out.
// Ignore files are not consulted: generated code can write them.
func (t *tree) discover(ctx context.Context, excused exceptions) (paths []string, skipped []Unchecked, err error) {
	skip := func(name string) bool {
		reason := excused.forPath(name)
		if t.isVendored(name) {
			reason = "vendored copies; the versions in the lockfile are checked instead"
		}
		if reason != "" {
			skipped = append(skipped, Unchecked{Manifest: name, Reason: reason})
		}
		return reason != ""
	}
	for queue := []string{"."}; len(queue) > 0; queue = queue[1:] {
		if err := ctx.Err(); err != nil {
			return nil, nil, err
		}
		if len(t.memo.folders) > maxFolders {
			return nil, nil, fmt.Errorf("%s has more than %d folders; scan a smaller one", t.path, maxFolders)
		}
		if skip(queue[0]) {
			continue
		}
		found, err := t.list(queue[0])
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, nil, fmt.Errorf("cannot list %s: %w; make it readable, or excuse its path in %s", queue[0], bare(err), ExceptionsFile)
		}
		t.memo.folders[queue[0]] = found
		queue, paths = append(queue, found.folders...), append(paths, found.manifests...)
		for _, link := range found.links {
			if t.leadsToOutsideFolder(link) {
				skipped = append(skipped, Unchecked{Manifest: link, Reason: "a link to a folder outside the workspace"})
			}
		}
	}
	for name := range t.overlay {
		if manifest.Recognizes(name) && t.walks(path.Dir(name)) {
			paths = append(paths, name)
		}
	}
	slices.Sort(paths)
	paths = slices.DeleteFunc(slices.Compact(paths), func(name string) bool {
		data, overlaid := t.overlay[name]
		return overlaid && data == nil || skip(name)
	})
	return paths, skipped, nil
}

// walks reports whether the search would enter a folder, which need not exist yet.
func (t *tree) walks(folder string) bool {
	return folder == "." || folder == "/" || !isInstalled(path.Base(folder)) && !t.isVendored(folder) && t.walks(path.Dir(folder))
}

// isInstalled names the folders that hold no manifest of the project's own.
func isInstalled(name string) bool {
	switch name {
	case ".git", ".hg", ".svn", "node_modules", "site-packages", "__pycache__":
		return true
	}
	return false
}

// isVendored recognises what `go mod vendor` and `cargo vendor` write.
func (t *tree) isVendored(name string) bool {
	var marker string
	switch {
	case name == "vendor" || strings.HasSuffix(name, "/vendor"):
		marker = "modules.txt"
	case strings.Contains(name, "vendor/") && path.Base(path.Dir(name)) == "vendor":
		marker = ".cargo-checksum.json"
	default:
		return false
	}
	_, err := t.root.Lstat(path.Join(name, marker))
	return err == nil
}

func (t *tree) leadsToOutsideFolder(link string) bool {
	if info, err := os.Stat(t.path + "/" + link); err != nil || !info.IsDir() {
		return false
	}
	_, err := t.resolve(link)
	return err != nil
}

func (t *tree) list(folder string) (listing, error) {
	if was, ok := t.before.folders[folder]; ok {
		if info, err := os.Lstat(t.path + "/" + folder); err == nil && was.stamp.vouchesFor(t.stampOf(info)) {
			return was, nil
		}
	}
	// Only names are taken from here; contents are read through the root.
	dir, err := os.OpenFile(t.path+"/"+folder, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return listing{}, err
	}
	defer func() { _ = dir.Close() }()
	info, err := dir.Stat()
	if err != nil {
		return listing{}, err
	}
	entries, err := dir.ReadDir(-1)
	found := listing{stamp: t.stampOf(info)}
	for _, entry := range entries {
		switch name := strings.TrimPrefix(folder+"/"+entry.Name(), "./"); {
		case isInstalled(entry.Name()):
		case entry.IsDir():
			found.folders = append(found.folders, name)
		case manifest.Recognizes(name):
			found.manifests = append(found.manifests, name)
		case entry.Type() == fs.ModeSymlink:
			found.links = append(found.links, name)
		}
	}
	return found, err
}
