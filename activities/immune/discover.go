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

// layout is what a search of all the folders found.
type layout struct {
	listings map[string]listing
	searched []stamped
	// omitted are the folders that were not searched.
	omitted          []string
	manifests, links []string
}

// discover returns the workspace's manifests, and the places that it left out.
// Ignore files are not consulted: generated code can write them.
func (t *tree) discover(ctx context.Context, excused exceptions) (paths []string, skipped []Unchecked, err error) {
	whyOmitted := func(name string) string {
		if t.isVendored(name) {
			return "vendored copies; the versions in the lockfile are checked instead"
		}
		return excused.forPath(name)
	}
	counts := func(name string) bool { return whyOmitted(name) == "" }
	found := t.before.layout
	if found.listings == nil || slices.ContainsFunc(found.omitted, counts) || !t.allStill(found.searched) {
		if found, err = t.search(ctx, counts); err != nil {
			return nil, nil, err
		}
	}
	t.memo.layout = found
	for _, link := range found.links {
		if t.leadsToOutsideFolder(link) {
			skipped = append(skipped, Unchecked{Manifest: link, Reason: "a link to a folder outside the workspace"})
		}
	}
	for _, folder := range found.omitted {
		skipped = append(skipped, Unchecked{Manifest: folder, Reason: whyOmitted(folder)})
	}
	paths = slices.Clone(found.manifests)
	for name := range t.overlay {
		if manifest.Recognizes(name) && t.walks(path.Dir(name)) {
			paths = append(paths, name)
		}
	}
	slices.Sort(paths)
	paths = slices.DeleteFunc(slices.Compact(paths), func(name string) bool {
		if data, overlaid := t.overlay[name]; overlaid && data == nil {
			return true
		}
		reason := whyOmitted(name)
		if reason != "" {
			skipped = append(skipped, Unchecked{Manifest: name, Reason: reason})
		}
		return reason != ""
	})
	return paths, skipped, nil
}

// search lists the folders that count, except those that have not changed since the last search.
func (t *tree) search(ctx context.Context, counts func(folder string) bool) (layout, error) {
	size := len(t.before.layout.searched)
	all := layout{listings: make(map[string]listing, size), searched: make([]stamped, 0, size)}
	for queue := []string{"."}; len(queue) > 0; queue = queue[1:] {
		folder := queue[0]
		if err := ctx.Err(); err != nil {
			return all, err
		}
		if len(all.searched) > maxFolders {
			return all, fmt.Errorf("%s has more than %d folders; scan a smaller one", t.path, maxFolders)
		}
		if !counts(folder) {
			all.omitted = append(all.omitted, folder)
			continue
		}
		found, err := t.list(folder)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return all, fmt.Errorf("cannot list %s: %w; make it readable, or excuse its path in %s", folder, bare(err), ExceptionsFile)
		}
		all.listings[folder], all.searched = found, append(all.searched, stamped{folder, found.stamp})
		queue = append(queue, found.folders...)
		all.manifests, all.links = append(all.manifests, found.manifests...), append(all.links, found.links...)
	}
	return all, nil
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
	if was := t.before.layout.listings[folder]; t.still(folder, was.stamp) {
		return was, nil
	}
	// Only names are taken from here; contents are read through the root.
	dir, err := os.OpenFile(t.path+"/"+folder, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return listing{}, err
	}
	defer func() { _ = dir.Close() }()
	found := listing{stamp: t.stampFile(dir)}
	entries, err := dir.ReadDir(-1)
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
