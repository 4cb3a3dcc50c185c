// Package guest provides the kernel and root image that tests and benchmarks boot.
// They are built once, and kept in the user's cache folder.
package guest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"autonomic/sandbox/vm"
	"autonomic/sandbox/vm/image"
	"autonomic/test/need"
)

// Files are what a test's microVM boots.
type Files struct {
	VMM, Kernel, Rootfs string
	Agent               []byte
}

// VMM is qemu, unless AUTONOMIC_TEST_VMM says firecracker.
func VMM() string { return cmp.Or(os.Getenv("AUTONOMIC_TEST_VMM"), "qemu") }

// Need returns the files, or skips the test if they cannot be built or booted here.
func Need(tb testing.TB) Files {
	tb.Helper()
	if err := Missing(); err != nil {
		need.Missing(tb, "%v; .ci/run shows how to install it", err)
	}
	files, err := Build()
	if err != nil {
		tb.Fatal(err)
	}
	return files
}

// Missing names a program that is needed and is not on the PATH.
func Missing() error {
	vmm := "firecracker"
	if VMM() == "qemu" {
		vmm = "qemu-system-x86_64"
	}
	_, noVMM := exec.LookPath(vmm)
	_, noBuilder := exec.LookPath("mmdebstrap")
	return cmp.Or(noVMM, noBuilder)
}

// Settings is the [muscle] table that selects the files.
func (f Files) Settings() string {
	return fmt.Sprintf("[muscle]\nvmm = %q\nfirecracker_kernel = %q\nfirecracker_rootfs = %q\n", f.VMM, f.Kernel, f.Rootfs)
}

// Options selects the files for a backend that keeps its state in the given folder.
func (f Files) Options(state string) vm.Options {
	return vm.Options{VMM: f.VMM, Kernel: f.Kernel, Rootfs: f.Rootfs, Agent: f.Agent, State: state, Pool: 2, Idle: time.Hour}
}

// Build returns the files, building them if the builder's source has changed since the last time.
var Build = sync.OnceValues(func() (Files, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return Files{}, err
	}
	cache = filepath.Join(cache, "autonomic-test", "guest")
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return Files{}, err
	}
	lock, err := os.Open(cache) // packages are tested side by side
	if err != nil {
		return Files{}, err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return Files{}, err
	}
	dir := filepath.Join(cache, builderDigest())
	files := Files{VMM: VMM(), Kernel: filepath.Join(dir, "vmlinux.bin"), Rootfs: filepath.Join(dir, "rootfs.ext4")}
	if files.Agent, err = buildAgent(); err != nil {
		return files, err
	}
	if _, err := os.Stat(image.ModulesOf(files.Kernel)); err == nil {
		return files, nil
	}
	return files, image.Build(context.Background(), image.Recipe{
		Kernel: files.Kernel, Rootfs: files.Rootfs, Packages: []string{"postgresql-client"}, Progress: func(string) {},
	})
})

// buildAgent is needed because a test may have been compiled before the agent was generated.
func buildAgent() ([]byte, error) {
	generate := exec.Command("go", "generate", "./sandbox/vm")
	generate.Dir = need.Root()
	if out, err := generate.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("go generate: %w\n%s", err, out)
	}
	return os.ReadFile(filepath.Join(need.Root(), "sandbox", "vm", "embedded", "agent"))
}

func builderDigest() string {
	hash := sha256.New()
	for _, name := range []string{"image/image.go", "image/debian.go", "image/kernel.go", "image/initrd.go", "disk/disk.go"} {
		source, _ := os.ReadFile(filepath.Join(need.Root(), "sandbox", "vm", name))
		hash.Write(source)
	}
	return fmt.Sprintf("%.6x", hash.Sum(nil))
}

// VMMs lists the processes of the VMMs that were started with this state folder.
func VMMs(state string) (pids []int) {
	links, _ := filepath.Glob("/proc/[0-9]*/cwd")
	for _, link := range links {
		dir, _ := os.Readlink(link)
		program, _ := os.Readlink(filepath.Join(filepath.Dir(link), "exe"))
		if pid, err := strconv.Atoi(filepath.Base(filepath.Dir(link))); err == nil &&
			strings.HasPrefix(dir, state+"/") && strings.HasPrefix(filepath.Base(program), VMM()) {
			pids = append(pids, pid)
		}
	}
	return pids
}
