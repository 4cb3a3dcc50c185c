package sandbox

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/sys/unix"

	"autonomic/sandbox/internal/wire"
)

// program is classic BPF, as seccomp takes it.
type program = []unix.SockFilter

// What the filter does with a call. A reported call never runs: the helper
// learns of it and ends the whole step, which a plain kill of one process would not.
const (
	allow     = unix.SECCOMP_RET_ALLOW
	report    = unix.SECCOMP_RET_USER_NOTIF
	absent    = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
	noSupport = unix.SECCOMP_RET_ERRNO | uint32(unix.EAFNOSUPPORT)
)

// Offsets in struct seccomp_data. An argument's is that of its low half.
const (
	numberOffset   = 0
	archOffset     = 4
	argumentOffset = 16
)

// x32Bit marks the calls of the x32 ABI, which shares its architecture with x86-64.
const x32Bit = 0x40000000

// CLONE_PARENT would give the helper a child that it does not know.
const forbiddenCloneFlags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP | unix.CLONE_PARENT

// filters caches the program for each set of groups.
var filters sync.Map

func nativeArch() (*arch.Info, error) {
	info, err := arch.GetInfo("")
	if err != nil || info != arch.X86_64 && info != arch.AARCH64 {
		return nil, fmt.Errorf("the seccomp level needs an x86-64 or arm64 machine")
	}
	return info, nil
}

// filterFor returns the filter that allows the named groups.
func filterFor(allowed []string) (program, error) {
	key := strings.Join(allowed, " ")
	if cached, ok := filters.Load(key); ok {
		return cached.(program), nil
	}
	info, err := nativeArch()
	if err != nil {
		return nil, err
	}
	filter := compile(info, allowed)
	filters.Store(key, filter)
	return filter, nil
}

// stretch is a run of call numbers that are treated alike, up to the next stretch.
type stretch struct {
	first uint32
	code  program
}

// compile makes a binary search over runs of call numbers. That is a fraction
// of the size of a list of calls, and the kernel's time to load a filter grows
// with both its size and its depth.
func compile(info *arch.Info, allowed []string) program {
	rules := map[int]program{}
	set := func(calls string, code program) {
		for name := range strings.FieldsSeq(calls) {
			if number, ok := info.SyscallNames[name]; ok {
				rules[number] = code
			}
		}
	}
	for _, g := range groups {
		if slices.Contains(allowed, g.name) {
			set(g.calls, program{result(allow)})
		} else {
			set(g.calls, program{result(report)})
		}
	}
	set(forbiddenCalls, program{result(report)})
	set("clone", program{load(argumentOffset), jump(unix.BPF_JSET, forbiddenCloneFlags, 0, 1), result(report), result(allow)})
	// These two type into a terminal that the step was handed.
	set("ioctl", ifArgumentIn(1, []uint32{unix.TIOCSTI, unix.TIOCLINUX}, report, program{result(allow)}))
	set("socket", socketRule(slices.Contains(allowed, groupSockets)))

	var stretches []stretch
	for number := range 1024 {
		code, ok := rules[number]
		if !ok {
			code = program{result(absent)}
		}
		if len(stretches) == 0 || !slices.Equal(stretches[len(stretches)-1].code, code) {
			stretches = append(stretches, stretch{uint32(number), code})
		}
	}
	stretches = append(stretches, stretch{x32Bit, program{result(report)}})
	return slices.Concat(
		program{load(archOffset), jump(unix.BPF_JEQ, uint32(info.ID), 1, 0), result(report), load(numberOffset)},
		search(stretches))
}

// socketRule refuses other families softly. libc tries a Unix socket when it
// looks up a user, and some families, such as vsock, ignore network namespaces.
func socketRule(sockets bool) program {
	if !sockets {
		return ifArgumentIn(0, []uint32{unix.AF_INET, unix.AF_INET6}, allow, program{result(noSupport)})
	}
	return ifArgumentIn(0, []uint32{unix.AF_INET, unix.AF_INET6, unix.AF_UNIX}, allow, slices.Concat(
		program{jump(unix.BPF_JEQ, unix.AF_NETLINK, 1, 0), result(noSupport)},
		ifArgumentIn(2, []uint32{unix.NETLINK_ROUTE}, allow, program{result(noSupport)})))
}

func ifArgumentIn(index uint32, values []uint32, then uint32, otherwise program) program {
	code := program{load(argumentOffset + 8*index)}
	for _, value := range values {
		code = append(code, jump(unix.BPF_JEQ, value, 0, 1), result(then))
	}
	return append(code, otherwise...)
}

func search(stretches []stretch) program {
	if len(stretches) == 1 {
		return stretches[0].code
	}
	middle := len(stretches) / 2
	low, high := search(stretches[:middle]), search(stretches[middle:])
	if len(low) <= 255 {
		return slices.Concat(program{jump(unix.BPF_JGE, stretches[middle].first, uint8(len(low)), 0)}, low, high)
	}
	// A conditional jump reaches only 255 instructions.
	return slices.Concat(program{jump(unix.BPF_JGE, stretches[middle].first, 0, 1), jump(unix.BPF_JA, uint32(len(low)), 0, 0)}, low, high)
}

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func jump(test uint16, operand uint32, skipIfTrue, skipIfFalse uint8) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: operand, Jt: skipIfTrue, Jf: skipIfFalse}
}

func result(action uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
}

// explainCall says what a step did and what, if anything, would allow it.
func explainCall(call *wire.Call, p Policy) string {
	who := "the step"
	if call.Program != "" {
		who = fmt.Sprintf("%q", call.Program)
	}
	info, err := nativeArch()
	if err != nil || call.Arch != uint32(info.ID) || uint32(call.Number) >= x32Bit {
		return fmt.Sprintf("SIGSYS: %s made a system call of another ABI (32-bit or x32), which the sandbox never allows", who)
	}
	name := cmp.Or(info.SyscallNumbers[int(call.Number)], fmt.Sprint(call.Number))
	did := fmt.Sprintf("SIGSYS: %s made the system call %s", who, name)
	switch owner := groupOf(name); {
	case name == "clone":
		return did + " to create a namespace or a sibling, which the sandbox never allows; if the program has a sandbox of its own, turn that one off"
	case name == "ioctl":
		return did + " to type into a terminal, which the sandbox never allows"
	case owner == "":
		return did + ", which the sandbox never allows"
	case slices.Contains(p.Syscalls, "-"+owner):
		return fmt.Sprintf("%s, which the node gave up with `syscalls: [-%s]`", did, owner)
	case strings.HasSuffix(call.Address, ":53"):
		return did + " to look up a name, but has no network; add `network: [\"HOST:PORT\"]`, or `syscalls: [sockets]` for a private loopback alone"
	case call.Address != "":
		return fmt.Sprintf("%s to %s, but has no network; add `%s` to reach it, or `syscalls: [sockets]` for a private loopback alone",
			did, call.Address, grantLine(call.Address))
	default:
		return fmt.Sprintf("%s; to allow it, add `syscalls: [%s]`", did, owner)
	}
}
