package workspace

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func shell(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func newRepository(t *testing.T) string {
	t.Helper()
	root := resolve(t.TempDir(), "")
	shell(t, root, `git init -q -b main repo; cd repo; git config user.name Test; git config user.email test@example.com
		echo one >file; echo ignored >.gitignore; git add .; git commit -qm start; git remote add origin ../remote.git`)
	return filepath.Join(root, "repo")
}

func TestTheDigestFollowsAllThatAnActionCouldUse(t *testing.T) {
	dir := newRepository(t)
	var hasher Hasher
	digest := func() string {
		listing, err := hasher.List(t.Context(), dir, "/nowhere")
		if err != nil {
			t.Fatal(err)
		}
		return listing.Digest()
	}
	for _, step := range []struct {
		script  string
		changes bool
	}{
		{"sleep 0.05; git status; git log; touch file", false},
		{"cp -p file ../old; echo two >file; touch -r ../old file", true},
		{"git add file", true},
		{"git commit -qm second", true},
		{"echo x >ignored", true},
		{"chmod +x ignored", true},
		{"ln -s /dev/zero link; mkfifo pipe", true},
		{"git tag v1", true},
		{"git config remote.origin.pushurl elsewhere", true},
		{"echo true >.git/hooks/pre-push", true},
		{"git update-ref " + keptRefs + "/other-run HEAD", false},
	} {
		before := digest()
		shell(t, dir, step.script)
		if changed := digest() != before; changed != step.changes {
			t.Errorf("%s: changed is %t", step.script, changed)
		}
	}
}

func TestOnlyAListedWorktreeSharesAProjectsKey(t *testing.T) {
	dir := newRepository(t)
	shell(t, dir, `mkdir inner ../claimant; git worktree add -q ../linked; cp ../linked/.git ../claimant/.git; git clone -q . ../clone`)
	for folder, same := range map[string]bool{"inner": true, "../linked": true, "../claimant": false, "../clone": false} {
		if key := ProjectKey(filepath.Join(dir, folder)); (key == dir) != same {
			t.Errorf("%s has the key %s", folder, key)
		}
	}
}

func TestACheckoutKeepsTheRemotesAndRunsNoHook(t *testing.T) {
	dir := newRepository(t)
	shell(t, dir, `git pack-refs --all
		for hook in post-checkout reference-transaction; do printf '#!/bin/sh\ntouch %s/../hooked\n' "$PWD" >.git/hooks/$hook; chmod +x .git/hooks/$hook; done`)
	checkout := filepath.Join(dir, "..", "checkout")
	if err := Checkout(t.Context(), dir, checkout); err != nil {
		t.Fatal(err)
	}
	if head := Head(dir); head != shell(t, checkout, "git rev-parse main") {
		t.Errorf("the repository is at %q", head)
	}
	if remote := shell(t, checkout, "git commit -q --allow-empty -m more; git remote get-url origin"); remote != filepath.Join(dir, "../remote.git") {
		t.Errorf("origin is %s", remote)
	}
	ref, err := Keep(t.Context(), dir, checkout, "a run/../x")
	if err != nil || shell(t, dir, "test ! -e ../hooked; git rev-parse "+ref) != Head(checkout) {
		t.Errorf("kept as %q, %v", ref, err)
	}
}
