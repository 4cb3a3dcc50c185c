package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"autonomic/sandbox/internal/wire"
	"autonomic/test/need"
)

// The decoy is tried on a stand-in for /etc, so that a fault could not open the real file.
func TestSeccompDecoyAndPrivateFiles(t *testing.T) {
	etc := t.TempDir()
	for name, mode := range map[string]os.FileMode{"shadow": 0o640, "host_key": 0o600, "public": 0o644} {
		if err := os.WriteFile(filepath.Join(etc, name), []byte(name), mode); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Chmod(etc, 0o755); err != nil {
		t.Fatal(err)
	}
	r := New(Options{})
	defer r.Close()
	p := Policy{Workspace: t.TempDir(), Read: []string{etc}, Reuse: "run"}
	pl, err := r.planFor(p, nil)
	if err != nil {
		t.Fatal(err)
	}
	decoy := slices.Index(pl.cell.Mounts, wire.Mount{Kind: wire.Decoy, Target: "/etc/shadow"})
	if _, err := os.Lstat("/etc/shadow"); err == nil && decoy < 0 {
		t.Fatal("/etc/shadow has no decoy")
	}
	pl.cell.Mounts = append(slices.DeleteFunc(pl.cell.Mounts, func(m wire.Mount) bool { return m.Kind == wire.Decoy }), privateEntries(etc)...)
	for script, want := range map[string]string{
		"stat shadow >/dev/null; ls -l >/dev/null; cat public host_key": "public",
		"cat shadow; echo after":                                 "violation",
		"(head <shadow) || true; echo after":                     "violation",
		"echo x >>shadow; echo after":                            "violation",
		"ln -s $PWD/shadow /tmp/link; cat /tmp/link; echo after": "violation",
		"dd if=shadow iflag=nonblock >/dev/null || true":         "violation",
	} {
		var out bytes.Buffer
		result, err := r.Run(t.Context(), p, Command{Argv: []string{"bash", "-c", `cd "$0"; ` + script, etc}, Stdout: &out})
		if result.ExitCode == ExitViolation && strings.Contains(result.Violation, "opened "+etc+"/shadow") {
			out.WriteString("violation")
		}
		if err != nil || out.String() != want {
			t.Errorf("%s: got %q, want %q (%+v, %v)", script, &out, want, result, err)
		}
	}
}

func TestDiagnoseNamesTheFix(t *testing.T) {
	for _, c := range []struct{ cause, file, content, fix string }{
		{"cannot use a mount namespace: permission denied", "/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1", "apparmor_parser -r"},
		{"cannot create a user namespace: operation not permitted", "/proc/self/status", "Seccomp:\t2", "seccomp=unconfined"},
		{"cannot mount a private /proc: operation not permitted", "", "", "systempaths=unconfined"},
		{"cannot create a user namespace: no space left on device", "/proc/sys/user/max_user_namespaces", "0", "user.max_user_namespaces="},
		{"the kernel has Landlock version 0, and 2 is needed", "", "", "lsm="},
	} {
		err := diagnose(c.cause, func(path string) string { return map[string]string{c.file: c.content}[path] })
		if u, ok := errors.AsType[*UnavailableError](err); !ok || !strings.Contains(u.Fix, c.fix) {
			t.Errorf("%s: %v lacks %q", c.cause, err, c.fix)
		}
	}
}

func TestKeepEnv(t *testing.T) {
	got := KeepEnv([]string{
		"PATH=/bin", "LC_ALL=C", "AWS_SECRET_ACCESS_KEY=x", "SSH_AUTH_SOCK=/s", "BASH_ENV=/x", "broken",
		"GOPROXY=https://a.example,https://me:p@ss@b.example/x@v1|direct", "https_proxy=me:word@proxy.example:3128",
	})
	want := []string{"GOPROXY=https://a.example,https://b.example/x@v1|direct", "LC_ALL=C", "PATH=/bin", "https_proxy=proxy.example:3128"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestValidateNamesTheMistake(t *testing.T) {
	for want, p := range map[string]Policy{
		"the levels are":           {Level: "docker"},
		"neither host:port":        {Network: []string{"https://example.com"}},
		"port from 1":              {Network: []string{"example.com:0"}},
		"bad host":                 {Network: []string{"*:443"}},
		"does not name one host":   {Network: []string{"0.0.0.0:80"}},
		"never allowed":            {Syscalls: []string{"ptrace"}},
		`its group is "sockets"`:   {Syscalls: []string{"connect"}},
		"the groups are":           {Syscalls: []string{"-core"}},
		"drop one of the two":      {Syscalls: []string{"-sockets"}, Network: []string{"npm"}},
		"inside it":                {Protect: []string{"../x"}},
		"limits must be positive":  {Limits: Limits{MemoryMB: -1}},
		"cannot make the workspac": {Level: None, ReadOnlyWorkspace: true},
	} {
		if err := Validate(p); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", p, err, want)
		}
	}
}

func TestPresetsComeFromTheUsersSettings(t *testing.T) {
	for _, c := range []struct{ preset, program, file, content, want string }{
		{"go", "go", ".config/go/env", "GOPROXY=https://go.example:8443,direct\nGOSUMDB=sums.example+abc\n", "go.example:8443 sums.example:443"},
		{"npm", "npm", ".npmrc", "\ufeffregistry = http://npm.example/\r\n@own:registry=https://own.example/\r\n", "npm.example:80 own.example:443"},
		{"pypi", "python3", ".config/pip/pip.conf", "[global]\nindex-url = https://py.example/simple\nextra-index-url =\n  https://more.example/\n", "py.example:443 more.example:443"},
		{"crates", "cargo", ".cargo/config.toml", "[source.crates-io]\nreplace-with = 'm'\n[source.m]\nregistry = 'sparse+https://rs.example/'\n", "rs.example:443"},
		{"maven", "mvn", ".m2/settings.xml", "<settings><mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>https://mvn.example/</url></mirror></mirrors></settings>", "mvn.example:443"},
	} {
		t.Run(c.preset, func(t *testing.T) {
			t.Parallel()
			need.Program(t, c.program)
			home := t.TempDir()
			if err := errors.Join(os.MkdirAll(filepath.Dir(filepath.Join(home, c.file)), 0o755), os.WriteFile(filepath.Join(home, c.file), []byte(c.content), 0o644)); err != nil {
				t.Fatal(err)
			}
			grants, err := newCaller(environment{"HOME": home, "PATH": os.Getenv("PATH"), "MAVEN_OPTS": "-Duser.home=" + home}).preset(c.preset)
			if got := strings.Trim(fmt.Sprint(grants), "[]"); err != nil || got != c.want {
				t.Errorf("got %s, %v; want %s", got, err, c.want)
			}
		})
	}
}
