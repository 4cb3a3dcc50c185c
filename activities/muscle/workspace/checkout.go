package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// keptRefs is where a repository receives the commits of its runs' checkouts.
const keptRefs = "refs/autonomic"

// CheckoutOf returns the folder, in a checkout at dest, that stands for source.
func CheckoutOf(source, dest string) (string, error) {
	repo, ok := findRepository(source)
	if !ok {
		return "", fmt.Errorf("`workspace: worktree` needs a git repository, and %s is in none; run `git init` and commit, or use `workspace: in-place`", source)
	}
	inner, err := filepath.Rel(repo.top, source)
	return filepath.Join(dest, inner), err
}

// Checkout makes dest a private clone of source's repository at its HEAD, with the same branch,
// remotes and identity. It shares no file with the original, as a linked worktree would, so a step
// cannot damage the user's objects or refs, and another run's commits do not void an approval.
func Checkout(ctx context.Context, source, dest string) error {
	if _, err := os.Stat(dest); err == nil {
		return nil
	}
	repo, _ := findRepository(source)
	if _, err := git(ctx, repo.top, "rev-parse", "--verify", "HEAD"); err != nil {
		return fmt.Errorf("`workspace: worktree` checks out HEAD, so %s needs a commit: %w", repo.top, err)
	}
	draft := dest + ".new"
	if err := errors.Join(os.RemoveAll(draft), os.MkdirAll(filepath.Dir(dest), 0o700)); err != nil {
		return err
	}
	steps := [][]string{
		{"clone", "--quiet", "--no-hardlinks", "--dissociate", "--origin=origin", "--", repo.top, draft},
		{"-C", draft, "remote", "remove", "origin"},
		{"-C", draft, "fetch", "--quiet", "--update-head-ok", "--no-tags", "--no-auto-gc", "--", repo.top, "+refs/heads/*:refs/heads/*", "+refs/remotes/*:refs/remotes/*"},
	}
	settings, _ := git(ctx, repo.top, "config", "--local", "--null", "--get-regexp",
		`^(remote\..*\.(url|pushurl|fetch)|branch\..*\.(remote|merge)|user\.(name|email))$`) // none is no error
	for setting := range strings.SplitSeq(settings, "\x00") {
		if key, value, ok := strings.Cut(setting, "\n"); ok {
			if strings.HasSuffix(key, "url") && !strings.Contains(value, ":") {
				value = resolve(repo.top, value)
			}
			steps = append(steps, []string{"-C", draft, "config", "--add", "--", key, value})
		}
	}
	for _, step := range steps {
		if _, err := git(ctx, filepath.Dir(dest), step...); err != nil {
			return err
		}
	}
	if exclude := readSmall(filepath.Join(repo.common, "info", "exclude")); exclude != "" {
		path := filepath.Join(draft, ".git", "info", "exclude")
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(exclude+"\n"), 0o644)); err != nil {
			return err
		}
	}
	return os.Rename(draft, dest)
}

// Keep copies a checkout's HEAD into source's repository, under a ref that is no branch, so that
// its commits outlive the run's folder. It returns the ref, or "" if there was nothing new.
func Keep(ctx context.Context, source, checkout, name string) (string, error) {
	head := Head(checkout)
	if head == "" {
		return "", nil
	}
	if _, err := git(ctx, source, "cat-file", "-e", head); err == nil {
		return "", nil
	}
	ref := keptRefs + "/" + strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '_' {
			return r
		}
		return '-'
	}, name)
	_, err := git(ctx, source, "-c", "fetch.fsckObjects=true", "fetch", "--quiet", "--no-tags", "--no-auto-gc",
		"--no-write-fetch-head", "--no-recurse-submodules", "--", checkout, "+HEAD:"+ref)
	return ref, err
}

// git runs only commands that execute nothing from a repository's own settings.
func git(ctx context.Context, dir string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "git", append([]string{
		"-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "core.alternateRefsCommand=true",
	}, args...)...)
	cmd.Dir = dir
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "GIT_") && !strings.HasPrefix(variable, "GIT_CONFIG")
	}), "GIT_ALLOW_PROTOCOL=file", "GIT_NO_LAZY_FETCH=1")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}
