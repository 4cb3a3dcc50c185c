package vm

import (
	"cmp"
	"path/filepath"
	"slices"

	"autonomic/sandbox"
	"autonomic/sandbox/internal/guard"
	"autonomic/sandbox/vm/share"
	"autonomic/sandbox/vm/wire"
)

// describe works out what the guest is told, and what it is given of the host's files.
func describe(job *sandbox.Job) (*wire.Task, []share.Share) {
	task := &wire.Task{
		Argv: job.Argv, Env: job.Env, Dir: job.Policy.Workspace, Processes: job.Policy.Limits.Processes,
		Folders: []string{sandbox.HomeDir, sandbox.CacheDir},
		Files:   map[string]string{"/etc/resolv.conf": "nameserver " + sandbox.Resolver + "\nsearch .\n"},
		Listen:  job.Gateway.Listen(),
	}
	// The project's cache stays outside, so nothing should lead to it.
	task.Seeds = slices.DeleteFunc(slices.Clone(job.Seeds), func(seed sandbox.Seed) bool { return guard.Within(seed.Link, sandbox.CacheDir) })
	shares := sharesOf(job)
	for _, s := range shares {
		mounted := wire.Share{Path: s.Path, Writable: s.Writable, ReadOnly: beneath(s.Path, slices.Concat(job.Protected, job.Hidden))}
		if s.Path == job.Policy.Home {
			mounted.Path = sandbox.HomeDir
		}
		task.Shares = append(task.Shares, mounted)
	}
	return task, shares
}

// sharesOf lists the host paths that the step sees, parents first. Each is left out of the one around it.
func sharesOf(job *sandbox.Job) (shares []share.Share) {
	writable := slices.Concat(job.Writable, []string{job.Policy.Home})
	paths := slices.Concat(writable, job.Readable)
	paths = slices.DeleteFunc(paths, func(path string) bool { return path == "" })
	slices.SortFunc(paths, func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) })
	paths = slices.Compact(paths)

	for _, path := range paths {
		shares = append(shares, share.Share{
			Path: path, Writable: slices.Contains(writable, path), Hidden: beneath(path, slices.Concat(job.Hidden, paths)),
			Protected: func(inside string) bool { return job.Bars(filepath.Join(path, inside)) },
		})
	}
	return shares
}

// beneath returns, relative to dir, those of the paths that lie inside it.
func beneath(dir string, paths []string) (inside []string) {
	for _, path := range paths {
		if path != dir && guard.Within(path, dir) {
			inside = append(inside, path[len(dir)+1:])
		}
	}
	return inside
}
