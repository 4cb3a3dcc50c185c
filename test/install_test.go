package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"autonomic/test/harness"
	"autonomic/test/need"
)

const installedJob = `name: main-job
nodes:
  commit:
    run: echo made >made.txt && git add made.txt && git commit -qm "Add a file"
  ok:
    needs: [commit]
    approval: {for: push}
  push:
    needs: [ok]
    run: git push -q origin HEAD:refs/heads/done
    sandbox: none
`

// ordinaryUser returns a home folder outside the checkout, and a shell there that is not root's.
func ordinaryUser(t *testing.T) (string, func(script string) string) {
	home, err := os.MkdirTemp("", "user") // t.TempDir is closed to other users
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(home) })
	attr := &syscall.SysProcAttr{}
	if os.Geteuid() == 0 {
		attr.Credential = &syscall.Credential{Uid: 4321, Gid: 4321}
		if err := os.Chown(home, 4321, 4321); err != nil {
			t.Fatal(err)
		}
	}
	u := &harness.User{T: t}
	return home, func(script string) string {
		t.Helper()
		cmd := u.Program("bash", "-e", "-o", "pipefail", "-c", script)
		cmd.Dir, cmd.SysProcAttr = home, attr
		cmd.Env = []string{"HOME=" + home, "PATH=" + home + "/.local/bin:" + home + "/usr/bin:/usr/bin:/bin"}
		result := u.Finish(cmd)
		if result.Exit != 0 {
			t.Fatalf("%s: %s", script, result)
		}
		return strings.TrimSpace(result.Stdout)
	}
}

func TestPackagesRunTheMainJobForAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"dpkg-deb", "objdump", "jq", "systemd-analyze"} {
		need.Program(t, program)
	}
	harness.Binary(t)
	dist, _ := ordinaryUser(t)
	builder := harness.New(t)
	builder.Shell(fmt.Sprintf("COMPRESSION=1 bash %q v1.2.3 %q", filepath.Join(need.Root(), "deploy", "dist.sh"), dist))

	for name, c := range map[string]struct{ install, unit string }{
		"archive": {"tar -xf " + dist + "/autonomic-1.2.3-linux-*.tar.gz; sh autonomic-*/deploy/install.sh; rm -r autonomic-*", ".local/share"},
		"deb":     {"dpkg-deb --extract " + dist + "/autonomic_1.2.3_*.deb .", "usr/lib"},
		"git":     {"", ".local/share"},
	} {
		t.Run(name, func(t *testing.T) {
			home, shell := ordinaryUser(t)
			if c.install != "" {
				shell("cd " + dist + " && sha256sum --check --strict SHA256SUMS")
				shell(c.install)
			} else if _, err := os.Stat(filepath.Join(need.Root(), ".git")); err != nil {
				t.Skip("this copy of the source is no git repository")
			} else { // built by the test's own user, whose Go cache is warm
				builder.T = t
				builder.Shell(fmt.Sprintf("git clone -q %q source; make -C source install PREFIX=%q; rm -rf source", "file://"+need.Root(), home+"/.local"))
			}
			t.Cleanup(func() { shell("autonomic down") })

			// The package's unit names /usr/bin, where this test does not install it.
			if problems := shell(`sed "s|\"/usr/bin|\"$HOME/usr/bin|" ` + c.unit + `/systemd/user/autonomic.service >autonomic.service
				XDG_RUNTIME_DIR=$HOME systemd-analyze --user verify ./autonomic.service 2>&1`); problems != "" {
				t.Errorf("systemd says of the unit: %s", problems)
			}

			shell(`mkdir -m 700 .autonomic
				printf '[%s]\nlisten = "127.0.0.1:0"\n' nats temporal >.autonomic/config.toml
				echo 'ui_listen = "127.0.0.1:0"' >>.autonomic/config.toml
				git config --global user.name Tester; git config --global user.email tester@mail.example
				git init -q --bare origin.git; git clone -q origin.git work
				cat >flow.yaml <<'END'` + "\n" + installedJob + "END")
			pushed := shell(`cd work
				autonomic run ../flow.yaml & run=$!
				until request=$(autonomic approvals --json | jq -er '.[0].request'); do kill -0 $run; sleep 0.1; done
				autonomic approve "$request"; wait $run
				git -C ../origin.git show done:made.txt`)
			if !strings.HasSuffix(pushed, "made") {
				t.Errorf("in %s the job printed %s", home, pushed)
			}
		})
	}
}
