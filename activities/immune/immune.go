// Package immune is the dependency gate: it checks a workspace's dependencies against a local
// copy of the OSV database.
//
// The workspace is hostile. The gate reads nothing outside it, runs nothing in it, and never
// calls clean what it could not read. It sees what manifests declare, not what a command
// installs without one; that is for the sandbox's network grants.
package immune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"autonomic/activities/immune/manifest"
	"autonomic/activities/immune/osv"
	"autonomic/config"
)

// Options configures a Gate.
type Options struct {
	// CacheDir holds the advisory database.
	CacheDir string
	// URL is a mirror of OSV's export. Empty selects OSV's own.
	URL string
	// MaxAge is the age past which the database is refreshed before a scan. Zero selects seven days.
	MaxAge time.Duration
	// Progress, if set, is called as a download proceeds.
	Progress func(Progress)
}

// Progress describes a download.
type Progress = osv.Progress

// OptionsFrom returns the options that the [immune] table sets.
func OptionsFrom(settings config.Immune) Options {
	maxAge := time.Duration(settings.OSVMaxAgeDays * float64(24*time.Hour))
	return Options{CacheDir: settings.OSVCacheDir, URL: settings.OSVURL, MaxAge: max(maxAge, time.Nanosecond)}
}

// Gate scans workspaces. It is safe for concurrent use, also while another process updates the database.
type Gate struct {
	// Database is the local copy of OSV.
	Database *osv.Cache

	mutex sync.Mutex
	// recent holds what is remembered of each workspace, the latest last.
	recent []memo
}

// remembered is how many workspaces the gate keeps a memo of.
const remembered = 16

// memo is what one scan leaves for the next. What it points to is never changed.
type memo struct {
	root        string
	tree        treeMemo
	excused     exceptions
	skipped     []Unchecked
	inventory   *manifest.Inventory
	fingerprint string
	// report holds the findings before any exception is applied, or is nil until they are looked up.
	report *Report
}

// New returns a gate. It touches neither disk nor network.
func New(options Options) *Gate {
	if options.MaxAge == 0 {
		options.MaxAge = 7 * 24 * time.Hour
	}
	return &Gate{Database: &osv.Cache{Dir: options.CacheDir, URL: options.URL, MaxAge: options.MaxAge, Progress: options.Progress}}
}

// Scan checks every manifest and lockfile in a workspace. An error means that the gate could not
// do its job, and says how to mend it. The report's slices may be shared: do not change them.
//
// The overlay maps relative paths to the contents that stand in for the disk's, nil for a deleted
// file, so a patch is scanned before it lands. To pin the exceptions, set overlay[ExceptionsFile]
// to what ReadExceptions returned when the run began, even if that is nil.
func (g *Gate) Scan(ctx context.Context, workspace string, overlay map[string][]byte) (*Report, error) {
	found, err := g.survey(ctx, workspace, overlay)
	if err != nil {
		return nil, err
	}
	if found.report == nil || !g.current(found.report) {
		if found.report, err = g.match(ctx, found.inventory); err != nil {
			return nil, err
		}
		g.remember(found)
	}
	return found.report.finish(found.fingerprint, found.skipped, found.excused), nil
}

// Fingerprint returns what Scan would give as Report.Fingerprint. It needs no database.
func (g *Gate) Fingerprint(ctx context.Context, workspace string, overlay map[string][]byte) (string, error) {
	found, err := g.survey(ctx, workspace, overlay)
	return found.fingerprint, err
}

// survey finds and reads a workspace's manifests, unless they are the ones that it read last.
func (g *Gate) survey(ctx context.Context, workspace string, overlay map[string][]byte) (found memo, err error) {
	t, err := openTree(workspace, overlay)
	if err != nil {
		return found, err
	}
	defer t.close()
	found = g.recall(t.path)
	t.before = found.tree
	if found.excused, err = t.exceptions(ExceptionsFile); err != nil {
		return found, err
	}
	if t.memo.manifests, found.skipped, err = t.discover(ctx, found.excused); err != nil {
		return found, err
	}
	if found.inventory == nil || !t.unchanged() {
		if found.inventory, err = manifest.Read(ctx, t.memo.manifests, t.read); err != nil {
			return found, fmt.Errorf("%w; mend or regenerate the file, or excuse its path in %s", err, ExceptionsFile)
		}
		found.report, found.fingerprint = nil, t.fingerprint()
	}
	found.tree = t.memo
	g.remember(found)
	return found, nil
}

// ScanFile checks one manifest together with its lockfile. It reads nothing outside the project:
// the file's git repository, or else the current folder if the file is in it, or else the file's folder.
func (g *Gate) ScanFile(ctx context.Context, file string) (*Report, error) {
	file, err := filepath.Abs(file)
	if err != nil {
		return nil, err
	}
	if _, err := os.Lstat(file); err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", file, errors.Unwrap(err))
	}
	root := projectRoot(file)
	t, err := openTree(root, nil)
	if err != nil {
		return nil, err
	}
	defer t.close()
	relative, err := filepath.Rel(root, file)
	if err != nil {
		return nil, err
	}
	// Only a workspace's own exceptions count, since generated code can write a file of that name further down.
	var excused exceptions
	if current := currentFolder(file); current != "" {
		if folder, err := filepath.Rel(root, current); err == nil && filepath.IsLocal(folder) {
			if excused, err = t.exceptions(filepath.Join(folder, ExceptionsFile)); err != nil {
				return nil, err
			}
		}
	}
	if excused == nil {
		if excused, err = t.exceptions(ExceptionsFile); err != nil {
			return nil, err
		}
	}
	inventory, err := manifest.ReadOne(relative, t.read)
	if err != nil {
		return nil, err
	}
	report, err := g.match(ctx, inventory)
	if err != nil {
		return nil, err
	}
	return report.finish(t.fingerprint(), nil, excused), nil
}

func projectRoot(file string) string {
	for folder := filepath.Dir(file); folder != "/"; folder = filepath.Dir(folder) {
		if _, err := os.Lstat(filepath.Join(folder, ".git")); err == nil {
			return folder
		}
	}
	return cmp.Or(currentFolder(file), filepath.Dir(file))
}

// currentFolder is empty unless the file is in it.
func currentFolder(file string) string {
	current, _ := os.Getwd()
	if relative, err := filepath.Rel(current, file); err != nil || !filepath.IsLocal(relative) {
		return ""
	}
	return current
}

// ReadExceptions returns a workspace's exceptions file, or nil if it has none.
func ReadExceptions(workspace string) ([]byte, error) {
	t, err := openTree(workspace, nil)
	if err != nil {
		return nil, err
	}
	defer t.close()
	return t.readOptional(ExceptionsFile)
}

func (t *tree) readOptional(name string) ([]byte, error) {
	data, _, err := t.load(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", name, err)
	}
	return data, nil
}

// current reports whether the databases behind a report are still in place and fresh.
func (g *Gate) current(report *Report) bool {
	return !slices.ContainsFunc(report.Databases, func(used Database) bool {
		info, err := g.Database.Status(used.Ecosystem)
		return err != nil || !info.Updated.Equal(used.Updated)
	})
}

func (g *Gate) recall(root string) memo {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if i := slices.IndexFunc(g.recent, func(m memo) bool { return m.root == root }); i >= 0 {
		return g.recent[i]
	}
	return memo{root: root}
}

func (g *Gate) remember(latest memo) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.recent = append(slices.DeleteFunc(g.recent, func(m memo) bool { return m.root == latest.root }), latest)
	g.recent = slices.Delete(g.recent, 0, max(len(g.recent)-remembered, 0))
}
