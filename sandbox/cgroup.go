package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/wire"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// cpuPeriod is the time, in microseconds, over which a CPU limit is measured.
	cpuPeriod = 100_000
)

const cgroupFix = "memory, CPU and process limits need a cgroup that is delegated to this user. With systemd, start the program as\n" +
	"systemd-run --user --scope autonomic up\n" +
	"and for a CPU limit put `Delegate=cpu memory pids` in a drop-in for user@.service. Or drop the limit"

var cgroupSerial atomic.Int64

// controller is one limit, as each version of cgroups spells it.
type controller struct {
	name, limit string
	// v1 and v2 list files and their values. A file that ends in "?" may be missing.
	v1, v2 [][2]string
}

func controllersFor(l Limits) []controller {
	var list []controller
	if bytes := fmt.Sprint(int64(l.MemoryMB) << 20); l.MemoryMB > 0 {
		list = append(list, controller{"memory", LimitMemory,
			[][2]string{{"memory.limit_in_bytes", bytes}, {"memory.memsw.limit_in_bytes?", bytes}, {"memory.swappiness", "0"}},
			[][2]string{{"memory.max", bytes}, {"memory.swap.max?", "0"}, {"memory.oom.group", "1"}}})
	}
	if quota := fmt.Sprint(int64(l.CPUs * cpuPeriod)); l.CPUs > 0 {
		list = append(list, controller{"cpu", LimitCPU,
			[][2]string{{"cpu.cfs_period_us", fmt.Sprint(cpuPeriod)}, {"cpu.cfs_quota_us", quota}},
			[][2]string{{"cpu.max", fmt.Sprint(quota, " ", cpuPeriod)}}})
	}
	if files := [][2]string{{"pids.max", fmt.Sprint(l.Processes)}}; l.Processes > 0 {
		list = append(list, controller{"pids", LimitProcesses, files, files})
	}
	return list
}

// cgroup holds one step to its limits. Version 1 has a folder for each
// controller, and version 2 has one for all.
type cgroup struct {
	dirs []string
	// procs holds the open cgroup.procs file of each folder.
	procs []int
}

// checkLimits tries the limits for real.
func checkLimits(l Limits) error {
	group, err := newCgroup(l)
	group.remove()
	return err
}

func newCgroup(l Limits) (*cgroup, error) {
	g := &cgroup{}
	controllers := controllersFor(l)
	if len(controllers) == 0 {
		return g, nil
	}
	name := fmt.Sprintf("autonomic-%d-%d", os.Getpid(), cgroupSerial.Add(1))
	own := ownCgroups(readSetting("/proc/self/cgroup"))
	var unified []string
	for _, c := range controllers {
		if _, isV1 := own[c.name]; !isV1 {
			unified = append(unified, c.name)
		}
	}
	for _, c := range controllers {
		parent, files := filepath.Join(cgroupRoot, c.name, own[c.name]), c.v1
		var err error
		if slices.Contains(unified, c.name) {
			files = c.v2
			parent, err = delegatedParent(filepath.Join(cgroupRoot, own[""]), unified)
		}
		if err == nil {
			err = g.add(filepath.Join(parent, name), files)
		}
		if err != nil {
			g.remove()
			return &cgroup{}, &UnavailableError{What: "a limit on " + c.limit, Cause: err.Error(), Fix: cgroupFix}
		}
	}
	return g, nil
}

// ownCgroups maps each version 1 controller, and "" for version 2, to this process's cgroup.
func ownCgroups(listing string) map[string]string {
	own := map[string]string{}
	for line := range strings.SplitSeq(listing, "\n") {
		if fields := strings.SplitN(line, ":", 3); len(fields) == 3 {
			for name := range strings.SplitSeq(fields[1], ",") {
				own[name] = fields[2]
			}
		}
	}
	return own
}

// delegatedParent finds the nearest version 2 cgroup, from dir upwards, whose
// children this user can create, move processes to, and give the controllers.
// It is seldom dir itself, as a cgroup with processes cannot pass controllers on.
func delegatedParent(dir string, controllers []string) (string, error) {
	for ; strings.HasPrefix(dir, cgroupRoot) && unix.Access(filepath.Join(dir, "cgroup.procs"), unix.W_OK) == nil; dir = filepath.Dir(dir) {
		if dir != cgroupRoot && readSetting(filepath.Join(dir, "cgroup.procs")) != "" {
			continue
		}
		if writeControl(filepath.Join(dir, "cgroup.subtree_control"), "+"+strings.Join(controllers, " +")) == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("this user controls no cgroup with %s", strings.Join(controllers, " and "))
}

func (g *cgroup) add(dir string, files [][2]string) error {
	if !slices.Contains(g.dirs, dir) {
		removeAbandoned(filepath.Dir(dir))
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		g.dirs = append(g.dirs, dir)
		procs, err := unix.Open(filepath.Join(dir, "cgroup.procs"), unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		g.procs = append(g.procs, procs)
	}
	for _, file := range files {
		name, optional := strings.CutSuffix(file[0], "?")
		if err := writeControl(filepath.Join(dir, name), file[1]); err != nil && (!optional || !errors.Is(err, os.ErrNotExist)) {
			return err
		}
	}
	return nil
}

// removeAbandoned clears away the empty cgroups of a process that was killed.
func removeAbandoned(parent string) {
	dirs, _ := filepath.Glob(filepath.Join(parent, "autonomic-*-*")) // the pattern is well formed
	for _, dir := range dirs {
		pid, err := strconv.Atoi(strings.Split(filepath.Base(dir), "-")[1])
		if err == nil && errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
			_ = unix.Rmdir(dir) // fails while it is in use
		}
	}
}

func writeControl(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

// judge names the limit, if any, that explains how the step ended.
func (g *cgroup) judge(ctx context.Context, result *Result) {
	switch {
	case g.counted("memory.events", "oom_kill") || g.counted("memory.oom_control", "oom_kill"):
		// The step fails even if its shell overlooked the killed process.
		result.ExitCode, result.Limit = ExitKilled, LimitMemory
	case result.ExitCode != 0 && g.counted("pids.events", "max"):
		result.Limit = LimitProcesses
	case errors.Is(ctx.Err(), context.DeadlineExceeded) && g.counted("cpu.stat", "nr_throttled"):
		result.Limit = LimitCPU
	}
}

// counted reports whether a counter in one of the cgroup's files is above zero.
func (g *cgroup) counted(file, counter string) bool {
	for _, dir := range g.dirs {
		fields := strings.Fields(readSetting(filepath.Join(dir, file)))
		if at := slices.Index(fields, counter); at >= 0 && at+1 < len(fields) && fields[at+1] != "0" {
			return true
		}
	}
	return false
}

func (g *cgroup) remove() {
	wire.CloseAll(g.procs...)
	for _, dir := range g.dirs {
		_ = unix.Rmdir(dir) // if not, a later process clears it away
	}
}
