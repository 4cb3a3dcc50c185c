package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const everyDefault = `[immune]
osv_scan_enabled = true
osv_cache_dir = "~/.autonomic/data/immune/osv-cache"
sandbox_default = "seccomp"
command_validation_enabled = true

[muscle]
default_sandbox = "seccomp"
firecracker_kernel = "~/.autonomic/data/vmlinux.bin"
firecracker_rootfs = "~/.autonomic/data/rootfs.ext4"

[mouth]
ast_validation = true
slack_approval_channel = "#ops-approvals"
slack_approval_timeout_minutes = 30
`

func load(tb testing.TB, home, text string) (*Config, error) {
	tb.Helper()
	if err := os.WriteFile(filepath.Join(home, "config.toml"), []byte(text), 0o600); err != nil {
		tb.Fatal(err)
	}
	return LoadHome(home)
}

func TestPathsFollowTheHomeHoweverTheFileWasSaved(t *testing.T) {
	home := t.TempDir()
	for name, text := range map[string]string{
		"clean": everyDefault,
		"crlf":  strings.ReplaceAll(everyDefault, "\n", "\r\n"),
		"bom":   "\ufeff" + everyDefault,
		"case":  strings.NewReplacer("seccomp", "Seccomp", "[mouth]", "[Mouth]").Replace(everyDefault),
	} {
		c, err := load(t, home, text)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		got := []any{c.Immune.OSVCacheDir, c.Muscle.FirecrackerKernel, c.DefaultSandbox(), c.Validation(), c.Mouth.SlackApprovalChannel}
		want := []any{home + "/data/immune/osv-cache", home + "/data/vmlinux.bin", "seccomp", true, "#ops-approvals"}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestEitherTwinIsEnough(t *testing.T) {
	for _, text := range []string{
		"[immune]\nsandbox_default = 'none'\ncommand_validation_enabled = false",
		"[muscle]\ndefault_sandbox = 'none'\n[mouth]\nast_validation = false",
	} {
		if c, err := load(t, t.TempDir(), text); err != nil || c.DefaultSandbox() != "none" || c.Validation() {
			t.Errorf("%q gave %+v, %v", text, c, err)
		}
	}
}

func TestErrorsNameLineCauseAndRemedy(t *testing.T) {
	for _, c := range [][2]string{
		{"[immune]\nosv_scan_enable = true", `:2: unknown setting "immune.osv_scan_enable"; did you mean "immune.osv_scan_enabled"?`},
		{"[muscle]\n\nsandbox_default = 'none'", `:3: unknown setting "muscle.sandbox_default"; did you mean "immune.sandbox_default"?`},
		{"[immune]\nsandbox_default = none", ":2: "},
		{"[immune]\nsandbox_default = 'docker'", `:2: immune.sandbox_default: "docker" is no sandbox level`},
		{"[immune]\nsandbox_default = 'none'\n[muscle]\ndefault_sandbox = 'seccomp'", ":4: muscle.default_sandbox: \"seccomp\" disagrees"},
		{"[immune]\ncommand_validation_enabled = true\n[mouth]\nast_validation = false", ":4: mouth.ast_validation: false disagrees"},
		{"[immune]\nosv_max_age_days = -1", ":2: immune.osv_max_age_days"},
		{"[temporal]\nlisten = '7233'", ":2: temporal.listen"},
		{strings.Repeat("# filler\n", 200_000), ": larger than the limit"},
	} {
		if _, err := load(t, t.TempDir(), c[0]); err == nil || !strings.Contains(err.Error(), "config.toml"+c[1]) {
			t.Errorf("%.80q: got %v, want %s", c[0], err, c[1])
		}
	}
}

func TestSecrets(t *testing.T) {
	c := &Config{Home: t.TempDir()}
	if err := os.Mkdir(c.Path("secrets"), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("TOKEN", "from the environment")
	for _, pair := range [][2]string{{"abc\r\n", "abc"}, {"\ufeffabc", "abc"}, {"one\ntwo\n", "one\ntwo\n"}} {
		if err := os.WriteFile(c.Path("secrets", "TOKEN"), []byte(pair[0]), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := c.Secret("TOKEN"); got != pair[1] || err != nil {
			t.Errorf("%q gave %q, %v", pair[0], got, err)
		}
	}
	t.Setenv("OTHER", "from the environment")
	if got, err := c.Secret("OTHER"); got != "from the environment" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := c.Secret("NOT_SET_ANYWHERE"); !errors.Is(err, ErrNoSecret) {
		t.Errorf("got %v", err)
	}
	if _, err := c.Secret("../secrets/TOKEN"); err == nil {
		t.Error("a path passed for a name")
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(everyDefault)
	f.Add("temporal.listen = 'x'\n[[validator.rules]]\nname = 1")
	home := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := load(t, home, text); err != nil && !strings.Contains(err.Error(), "config.toml") {
			t.Errorf("the error names no file: %v", err)
		}
	})
}
