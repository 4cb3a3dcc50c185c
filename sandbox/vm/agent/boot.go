package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/vm/wire"
)

const (
	// private is closed to the step. It holds the layers of every overlay.
	private = "/dev/.agent"
	cgroups = "/sys/fs/cgroup"
)

func loadDrivers() error {
	if err := cmp.Or(mount("devtmpfs", "/dev", "devtmpfs", 0, ""), mount("sysfs", "/sys", "sysfs", 0, "")); err != nil {
		return err
	}
	modules, _ := filepath.Glob(wire.ModuleDir + "/*")
	for _, path := range modules {
		if !needed(path) {
			continue
		}
		module, err := os.ReadFile(path)
		if err == nil {
			err = unix.InitModule(module, "")
		}
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("cannot load %s, which may belong to another kernel: %w", path, err)
		}
	}
	return nil
}

// needed skips the driver of the other VMM's channel.
func needed(module string) bool {
	if onVsock() {
		return !strings.Contains(module, "console")
	}
	return !strings.Contains(module, "vsock")
}

func onVsock() bool { return os.Getenv(wire.ChannelVar) == "vsock" }

func openChannel() (*os.File, error) {
	if onVsock() {
		return acceptVsock()
	}
	for range 10000 { // the port appears some time after its driver
		if port := openPort(); port != nil {
			return port, nil
		}
		time.Sleep(2 * time.Millisecond)
	}
	return nil, errors.New("the kernel found no virtio serial port")
}

func acceptVsock() (*os.File, error) {
	listener, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(listener)
	if err := cmp.Or(unix.Bind(listener, &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: wire.Port}), unix.Listen(listener, 1)); err != nil {
		return nil, err
	}
	for {
		if fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK); !errors.Is(err, unix.EINTR) {
			return os.NewFile(uintptr(fd), "vsock"), err
		}
	}
}

func openPort() *os.File {
	names, _ := filepath.Glob("/sys/class/virtio-ports/*/name")
	if len(names) == 0 {
		return nil
	}
	fd, err := unix.Open("/dev/"+filepath.Base(filepath.Dir(names[0])), unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	// Until the guest has heard that the host's end is open, the port reads as ended.
	for {
		if hungUp, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd)}}, 0); hungUp == 0 {
			return os.NewFile(uintptr(fd), "port")
		}
		time.Sleep(time.Millisecond)
	}
}

// enterRoot makes the root image, under an overlay in memory, the root of this process.
func (a *agent) enterRoot() error {
	rootDisk, err := a.findDisks()
	if err != nil {
		return err
	}
	const next = "/next"
	if err := cmp.Or(
		mount("tmpfs", private, "tmpfs", 0, "mode=700,size=100%,nr_inodes=0"),
		mount(rootDisk, private+"/root", "ext4", unix.MS_RDONLY, "noload"),
	); err != nil {
		return fmt.Errorf("the root image is no ext4 file system: %w", err)
	}
	if err := cmp.Or(
		overlay(private+"/root", "root", next),
		mount("/dev", next+"/dev", "", unix.MS_MOVE, ""),
		mount("/sys", next+"/sys", "", unix.MS_MOVE, ""),
		os.Chdir(next), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."),
		mount("proc", "/proc", "proc", 0, ""),
		mount("devpts", "/dev/pts", "devpts", 0, "ptmxmode=666"),
		mount("tmpfs", "/dev/shm", "tmpfs", 0, "mode=1777,size=100%"),
		mount("cgroup2", cgroups, "cgroup2", 0, ""),
		os.WriteFile(cgroups+"/cgroup.subtree_control", []byte("+memory +pids"), 0),
		os.Mkdir(stepGroup, 0o755),
		os.MkdirAll("/tmp", 0o755), unix.Chmod("/tmp", 0o1777),
		unix.Sethostname([]byte("localhost")),
		os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0),
		unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1 << 16, Max: 1 << 16}),
	); err != nil {
		return err
	}
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		if err := os.Symlink("/proc/self/fd"+target, "/dev/"+name); err != nil {
			return err
		}
	}
	account := fmt.Sprintf("sandbox:x:%d:", wire.User)
	if err := cmp.Or(
		prepend("/etc/passwd", fmt.Sprintf("%s%d::%s:/bin/bash\n", account, wire.User, wire.Home)),
		prepend("/etc/group", account+"\n"),
		replace("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n"),
	); err != nil {
		return err
	}
	// Inode numbers and owners differ from the host's. Git would otherwise hash every file again.
	return prepend("/etc/gitconfig", "[core]\n\tcheckStat = minimal\n\ttrustctime = false\n")
}

// findDisks tells the disks apart by size, as VMMs number them differently.
func (a *agent) findDisks() (root string, err error) {
	for _, name := range []string{"vda", "vdb"} {
		sectors, err := os.ReadFile("/sys/block/" + name + "/size")
		if err != nil {
			return "", fmt.Errorf("the kernel found no virtio disks: %w", err)
		}
		if strings.TrimSpace(string(sectors)) == strconv.Itoa(wire.DiskSize/512) {
			a.workDisk = "/dev/" + name
		} else {
			root = "/dev/" + name
		}
	}
	return root, nil
}

// overlay shows lower at target, and keeps what is written there in upperOf(name).
func overlay(lower, name, target string) error {
	upper, work := upperOf(name), private+"/work-"+name
	var top unix.Stat_t
	return cmp.Or(
		unix.Stat(lower, &top), os.Mkdir(work, 0o700), os.Mkdir(upper, 0o700),
		os.Chown(upper, wire.User, wire.User), unix.Chmod(upper, top.Mode&0o7777),
		mount("overlay", target, "overlay", unix.MS_NOSUID|unix.MS_NODEV,
			"redirect_dir=on,metacopy=off,lowerdir="+lower+",upperdir="+upper+",workdir="+work),
	)
}

func upperOf(name string) string { return private + "/upper-" + name }

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

func prepend(path, text string) error {
	old, _ := os.ReadFile(path)
	return replace(path, text+string(old))
}

// replace writes a file, in place of a link if the image has one there.
func replace(path, text string) error {
	_ = os.Remove(path)
	return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644), os.Chown(path, wire.User, wire.User))
}
