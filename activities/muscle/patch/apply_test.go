package patch

import (
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"autonomic/test/need"
)

const threeFiles = "*** Update File: a.txt\n-1\n+2\n*** Add File: new/deep/b.txt\n+b\n*** Delete File: z.txt\n"

var (
	beforeThree = files{"a.txt": "1\n", "z.txt": "z\n"}
	afterThree  = files{"a.txt": "2\n", "new/deep/b.txt": "b\n"}
)

// applyUntil applies threeFiles, and calls fault after the given number of writes.
func applyUntil(t *testing.T, dir, journalDir string, writes int, fault func() error) error {
	change, err := Plan(dir, threeFiles, nil)
	must(t, err)
	return change.apply(journalDir, func() error {
		if writes--; writes == -1 {
			return fault()
		}
		return nil
	})
}

func TestKilledAtEveryWrite(t *testing.T) {
	if top := os.Getenv("PATCH_TEST_FOLDER"); top != "" {
		writes, _ := strconv.Atoi(os.Getenv("PATCH_TEST_WRITES"))
		must(t, applyUntil(t, filepath.Join(top, "w"), filepath.Join(top, "j"), writes, func() error {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}))
		return
	}
	outcomes := map[bool]int{}
	for writes := 0; ; writes++ {
		top := t.TempDir()
		dir := write(t, filepath.Join(top, "w"), beforeThree)
		child := exec.Command(os.Args[0], "-test.run=^TestKilledAtEveryWrite$")
		child.Env = append(os.Environ(), "PATCH_TEST_FOLDER="+top, "PATCH_TEST_WRITES="+strconv.Itoa(writes))
		if out, err := child.CombinedOutput(); err == nil {
			break
		} else if child.ProcessState.ExitCode() != -1 {
			t.Fatalf("%v: %s", err, out)
		}
		for range 2 {
			outcome, err := Recover(filepath.Join(top, "j"))
			must(t, err)
			outcomes[outcome.Applied]++
			wantTree(t, dir, map[bool]files{true: afterThree, false: beforeThree}[outcome.Applied])
			if outcome.Applied && strings.Join(outcome.Paths, " ") != "a.txt new/deep/b.txt z.txt" {
				t.Errorf("paths: %q", outcome.Paths)
			}
		}
	}
	if outcomes[true] == 0 || outcomes[false] < 20 {
		t.Errorf("the kills did not reach both sides of the commit: %v", outcomes)
	}
}

func TestFailedAtEveryWrite(t *testing.T) {
	for writes := 0; ; writes++ {
		dir := write(t, t.TempDir(), beforeThree)
		err := applyUntil(t, dir, t.TempDir(), writes, func() error { return syscall.ENOSPC })
		if err == nil && writes > 10 {
			wantTree(t, dir, afterThree)
			return
		}
		if !errors.Is(err, syscall.ENOSPC) || errors.Is(err, ErrInvalid) {
			t.Fatalf("after %d writes: %v", writes, err)
		}
		wantTree(t, dir, beforeThree)
	}
}

func TestFullDisk(t *testing.T) {
	dir := os.Getenv("PATCH_TEST_DISK")
	if dir == "" {
		child := exec.Command(os.Args[0], "-test.run=^TestFullDisk$")
		child.Env = append(os.Environ(), "PATCH_TEST_DISK="+t.TempDir())
		child.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags: syscall.CLONE_NEWUSER, Unshareflags: syscall.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		if out, err := child.CombinedOutput(); child.ProcessState == nil {
			need.Missing(t, "no user namespace to mount a small disk in: %v", err)
		} else if err != nil {
			t.Fatalf("%s", out)
		}
		return
	}
	must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=64k"))
	workspace := write(t, filepath.Join(dir, "w"), beforeThree)
	change, err := Plan(workspace, threeFiles+"*** Add File: y.txt\n"+strings.Repeat("+filler\n", 20_000), nil)
	must(t, err)
	if err := change.Apply(filepath.Join(dir, "j")); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("got %v", err)
	}
	wantTree(t, workspace, beforeThree)
}

func TestChangesSinceThePlanAreKept(t *testing.T) {
	for name, meanwhile := range map[string]files{
		"edited":           {"z.txt": "mine\n"},
		"created":          {"new/deep/b.txt": "mine\n"},
		"created the same": {"new/deep/b.txt": "b\n"},
		"linked":           {".git/deep/config": "", "new": "-> .git"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := write(t, t.TempDir(), beforeThree)
			change, err := Plan(dir, threeFiles, nil)
			must(t, err)
			write(t, dir, meanwhile)
			if err := change.Apply(t.TempDir()); !errors.Is(err, ErrStale) {
				t.Fatalf("got %v", err)
			}
			want := maps.Clone(beforeThree)
			maps.Copy(want, meanwhile)
			wantTree(t, dir, want)
		})
	}
}

// A file that somebody else made is not the patch's to remove, even if it has the same content.
func TestUndoSparesATwin(t *testing.T) {
	for writes := range 6 {
		dir, want := write(t, t.TempDir(), beforeThree), files{"a.txt": "1\n", "z.txt": "z\n", "new/deep/b.txt": "b\n"}
		err := applyUntil(t, dir, t.TempDir(), writes, func() error {
			write(t, dir, files{"new/deep/b.txt": "b\n"})
			return syscall.EIO
		})
		if !errors.Is(err, syscall.EIO) {
			t.Fatal(err)
		}
		wantTree(t, dir, want)
	}
}

func TestRecoverRefusesANewerJournal(t *testing.T) {
	_, err := Recover(write(t, t.TempDir(), files{journalPending: `{"version": 2}`}))
	if err == nil || !strings.Contains(err.Error(), "newer release") {
		t.Fatalf("got %v", err)
	}
}
