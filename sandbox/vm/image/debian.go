package image

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
)

const fallbackSuite = "bookworm"

// bootstrap has mmdebstrap install the packages, and visits the files that result.
func (r Recipe) bootstrap(ctx context.Context, variant string, packages []string, visit visitor) error {
	program, err := exec.LookPath("mmdebstrap")
	if err != nil {
		return errors.New("mmdebstrap is not on the PATH; install it with `sudo apt-get install mmdebstrap uidmap debian-archive-keyring`")
	}
	suite := cmp.Or(r.Suite, hostSuite(), fallbackSuite)
	mirrors := r.Mirrors
	if len(mirrors) == 0 {
		mirrors = hostMirrors(ctx, suite)
	}
	args := []string{"--variant=" + variant, "--include=" + strings.Join(packages, ","), "--format=tar"}
	for _, unused := range []string{"doc", "info", "locale", "man"} {
		args = append(args, "--dpkgopt=path-exclude=/usr/share/"+unused+"/*")
	}
	for _, option := range downloadOptions(ask(ctx, "apt-config", "dump", "Acquire")) {
		args = append(args, "--aptopt="+option)
	}
	cmd := exec.CommandContext(ctx, program, slices.Concat(args, []string{"--", suite, "-"}, mirrors)...)
	// A polite signal to all of them, so that mmdebstrap unmounts and removes its own folder.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	return r.readBootstrap(ctx, cmd, visit)
}

func (r Recipe) readBootstrap(ctx context.Context, cmd *exec.Cmd, visit visitor) error {
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	complaints := make(chan []string)
	go func() { complaints <- r.relayProgress(stderr) }()
	err = walkArchive(bufio.NewReader(stdout), visit)
	_, _ = io.Copy(io.Discard, stdout)
	said := strings.Join(<-complaints, "\n  ")
	if failed := cmd.Wait(); failed != nil && ctx.Err() == nil {
		advice := "Check the package names, or name a mirror with --mirror."
		if os.Geteuid() != 0 {
			advice += " Without root, mmdebstrap needs the uidmap package and your name in /etc/subuid and /etc/subgid."
		}
		return fmt.Errorf("mmdebstrap failed (%w):\n  %s\n%s", failed, said, advice)
	}
	return cmp.Or(ctx.Err(), err)
}

// relayProgress reports mmdebstrap's stages, and returns the last of its other lines.
func (r Recipe) relayProgress(stderr io.Reader) (complaints []string) {
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if stage, ok := strings.CutPrefix(lines.Text(), "I: "); ok {
			r.Progress("  " + stage)
		} else {
			complaints = append(complaints[max(0, len(complaints)-11):], lines.Text())
		}
	}
	_, _ = io.Copy(io.Discard, stderr)
	return complaints
}

// ask returns a program's output. A host without apt has no settings to take.
func ask(ctx context.Context, program string, args ...string) string {
	out, _ := exec.CommandContext(ctx, program, args...).Output()
	return string(out)
}

// hostSuite is the host's release, if the host is Debian.
func hostSuite() string {
	release, _ := os.ReadFile("/etc/os-release")
	fields := map[string]string{}
	for line := range strings.Lines(string(release)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		fields[key] = strings.Trim(value, `"`)
	}
	if fields["ID"] != "debian" {
		return ""
	}
	return fields["VERSION_CODENAME"]
}

// hostMirrors lists the Debian archives that the host's apt uses. With none, mmdebstrap has its own.
func hostMirrors(ctx context.Context, suite string) []string {
	const format = " $(REPO_URI) $(RELEASE) $(COMPONENT)"
	if sources := sourceLines(ask(ctx, "apt-get", "indextargets", "--format", "$(ORIGIN)"+format), suite); sources != nil {
		return sources
	}
	// Before its first update, apt cannot tell a vendor's archive from Debian's.
	if suite != hostSuite() {
		return nil
	}
	return sourceLines(ask(ctx, "apt-get", "indextargets", "--no-release-info", "--format", "Debian"+format), suite)
}

// sourceLines picks Debian's own archives from apt's "origin address release component" lines.
func sourceLines(targets, suite string) (sources []string) {
	for line := range strings.Lines(targets) {
		f := strings.Fields(line)
		if len(f) != 4 || f[0] != "Debian" || f[3] != "main" || !slices.Contains([]string{suite, suite + "-updates", suite + "-security"}, f[2]) {
			continue
		}
		if source := "deb " + strings.Join(f[1:], " "); !slices.Contains(sources, source) {
			sources = append(sources, source)
		}
	}
	return sources
}

// downloadOptions picks the settings that say how to reach a mirror, such as a proxy.
func downloadOptions(dump string) (options []string) {
	for line := range strings.Lines(dump) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		key = strings.ToLower(key)
		if value != `"";` && (strings.HasPrefix(key, "acquire::http") || strings.HasPrefix(key, "acquire::check-")) {
			options = append(options, strings.TrimSpace(line))
		}
	}
	return options
}

func isDebianName(name string) bool {
	const letters = "abcdefghijklmnopqrstuvwxyz0123456789"
	return len(name) > 1 && strings.Contains(letters, name[:1]) && strings.Trim(name, letters+"+-.") == ""
}
