package sandbox

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"autonomic/sandbox/internal/guard"
	"autonomic/sandbox/internal/wire"
)

// plan is a policy worked out against the machine.
type plan struct {
	// policy has absolute paths without links.
	policy      Policy
	env         environment
	envList     []string
	githubSites []*url.URL
	dialer      *dialer
	// caller is nil at level none.
	caller *caller
	cell   wire.Cell
	// cellKey is equal for plans whose cells are alike.
	cellKey func() string
	// writable and readable are the host paths that the step sees, besides the system and toolchains.
	writable, readable []string
}

func (r *Runner) makePlan(p Policy, secrets map[string]string) (*plan, error) {
	if err := r.checkSettings(p); err != nil {
		return nil, err
	}
	p.Level = cmp.Or(p.Level, Seccomp)
	if p.Level == Seccomp {
		go func() { _ = r.confiner.probe() }() // it starts while the plan is made; opening a cell reports a failure
	}
	pl := &plan{policy: p, env: callerEnv(p)}
	pl.dialer = &dialer{enginePorts: r.options.EnginePorts, proxy: userProxy(pl.env)}
	var err error
	if pl.policy.Workspace, err = realPath(p.Workspace); err != nil || p.Workspace == "" {
		return nil, fmt.Errorf("the workspace %q cannot be used: %w", p.Workspace, cmp.Or(err, os.ErrNotExist))
	}
	pl.githubSites = githubSites(r.options.Presets[presetGitHub])
	if p.Level != None {
		if err := r.confine(pl, p, secrets); err != nil {
			return nil, err
		}
	}
	pl.env["PWD"] = pl.policy.Workspace
	pl.envList = pl.env.list()
	pl.cellKey = sync.OnceValue(func() string {
		encoded, _ := json.Marshal(pl.cell) // it holds plain data
		return string(encoded)
	})
	return pl, nil
}

// confine works out what the two confined levels share. given is the policy as the caller wrote it.
func (r *Runner) confine(pl *plan, given Policy, secrets map[string]string) (err error) {
	p, options := &pl.policy, r.options
	if p.Workspace == "/" {
		return errors.New("the workspace cannot be /, which would leave nothing outside the sandbox; run in a project's folder")
	}
	if p.Home != "" {
		// What one step leaves in its home must not steer, or learn from, a step with other secrets.
		names := sha256.Sum256([]byte(strings.Join(slices.Sorted(maps.Keys(secrets)), " ")))
		if p.Home, err = makeFolder(filepath.Join(p.Home, fmt.Sprintf("%x", names[:6]))); err != nil {
			return err
		}
	}
	if p.Cache != "" {
		if p.Cache, err = makeCache(p.Cache); err != nil {
			return err
		}
	}
	aliases := map[string]string{absolute(given.Workspace): p.Workspace}
	p.Read, p.Write = nil, nil
	if err := pl.resolveAll(&p.Write, given.Write, aliases); err != nil {
		return err
	}
	writable := slices.Concat(slices.Collect(maps.Keys(aliases)), slices.Collect(maps.Values(aliases)))
	if err := pl.resolveAll(&p.Read, slices.Concat(options.Read, given.Read), aliases); err != nil {
		return err
	}
	c := r.callers.get(pl.env, writable)
	pl.caller = c
	c.confineEnv(pl.env, *p)
	if pl.dialer.grants, err = c.expandGrants(p.Network, options.Presets); err != nil {
		return err
	}
	if err := pl.hide(options.Hide); err != nil {
		return err
	}
	gitDir, gitTop := guard.OuterRepository(p.Workspace, c.home, pl.cell.Hidden)
	project := nonEmpty(p.Workspace, gitDir)
	// A read-only project is guarded too: it may hold sockets, and writable paths.
	pl.cell.Workspace, pl.cell.Guarded, pl.cell.Protect = p.Workspace, project, p.Protect
	pl.readable, pl.writable = slices.Concat(nonEmpty(gitTop), p.Read), p.Write
	if p.ReadOnlyWorkspace {
		pl.readable, pl.cell.Frozen = append(pl.readable, project...), len(p.Write) == 0
	} else {
		pl.writable = slices.Concat(project, p.Write)
	}
	c.lendCrates(*p)
	pl.cell.Seeds = c.seeds(*p, aliases)
	if p.Level == Firecracker {
		for name := range strings.FieldsSeq(certificateVariables) {
			if real, err := realPath(c.env[name]); c.env[name] == "" || err != nil {
				delete(pl.env, name)
			} else if pl.env[name] = real; !guard.WithinAny(real, pl.readable) {
				pl.readable = append(pl.readable, real)
			}
		}
		return nil
	}
	allowed := allowedGroups(*p)
	pl.cell.Mounts = pl.layout(c, aliases)
	pl.cell.Sockets = slices.Contains(allowed, groupSockets)
	for _, address := range newGateway(pl.dialer).Listen() {
		pl.cell.Listen = append(pl.cell.Listen, wire.Address{IP: address.Addr().AsSlice(), Port: int(address.Port())})
	}
	pl.cell.Filter, err = filterFor(allowed)
	return err
}

// resolveAll adds to the policy's Read or Write list where extra paths really
// lead, and notes in aliases how they were spelled.
func (pl *plan) resolveAll(list *[]string, paths []string, aliases map[string]string) error {
	workspace, writable := pl.policy.Workspace, list == &pl.policy.Write
	for _, given := range paths {
		path := expandHome(given, pl.env["HOME"])
		if !filepath.IsAbs(path) {
			path = filepath.Join(workspace, path)
		}
		path = filepath.Clean(path)
		// An earlier step may have put a link where the author meant a folder.
		for _, shared := range slices.Concat([]string{workspace}, pl.policy.Write) {
			if link := firstLink(shared, path); link != "" {
				return fmt.Errorf("the path %q leads through the link %s, which a step can change; name its target", given, link)
			}
		}
		real, err := realPath(path)
		if writable && errors.Is(err, os.ErrNotExist) {
			real, err = makeFolder(path)
		}
		if err != nil {
			return fmt.Errorf("the path %q cannot be shown to the step: %w", given, err)
		}
		if real == "/" || guard.Within(real, "/proc") {
			return fmt.Errorf("the path %q cannot be shown to the step; name the folders that it needs", given)
		}
		aliases[path] = real
		*list = append(*list, real)
	}
	return nil
}

// firstLink returns the first symbolic link on the way from dir down to path.
func firstLink(dir, path string) string {
	if path == dir || !guard.Within(path, dir) {
		return ""
	}
	if link := firstLink(dir, filepath.Dir(path)); link != "" {
		return link
	}
	if info, err := os.Lstat(path); err == nil && info.Mode()&os.ModeSymlink != 0 {
		return path
	}
	return ""
}

func (pl *plan) hide(folders []string) error {
	shown := slices.Concat([]string{pl.policy.Workspace}, pl.policy.Write, pl.policy.Read)
	for _, folder := range folders {
		// It is made now, or a step that can write above it could make it first.
		real, err := makeFolder(folder)
		if err != nil {
			continue // then no step can make it either
		}
		if slices.Contains(shown, real) {
			return fmt.Errorf("%s holds the engine's state, so no step may see it; use another folder", real)
		}
		pl.cell.Hidden = append(pl.cell.Hidden, real)
	}
	return nil
}

func nonEmpty(paths ...string) []string {
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

func makeFolder(path string) (string, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return "", err
	}
	return realPath(path)
}

func realPath(path string) (string, error) {
	return filepath.EvalSymlinks(absolute(path))
}

func absolute(path string) string {
	abs, _ := filepath.Abs(path) // without a working folder it is empty, which nothing can open
	return abs
}
