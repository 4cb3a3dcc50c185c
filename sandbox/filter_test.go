package sandbox

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// interpreter runs a filter in an independent BPF machine, so no call is made.
func interpreter(t *rapid.T, filter program) func(architecture, number uint32) uint32 {
	var raw []bpf.RawInstruction
	for _, instruction := range filter {
		raw = append(raw, bpf.RawInstruction{Op: instruction.Code, Jt: instruction.Jt, Jf: instruction.Jf, K: instruction.K})
	}
	instructions, _ := bpf.Disassemble(raw)
	machine, err := bpf.NewVM(instructions)
	if err != nil {
		t.Fatal(err)
	}
	return func(architecture, number uint32) uint32 {
		data := make([]byte, 64)
		binary.BigEndian.PutUint32(data[numberOffset:], number)
		binary.BigEndian.PutUint32(data[archOffset:], architecture)
		binary.BigEndian.PutUint32(data[argumentOffset:], unix.AF_INET)
		action, err := machine.Run(data)
		if err != nil {
			t.Fatal(err)
		}
		return uint32(action)
	}
}

func TestFilterDecidesEveryCallAsTheGroupsSay(t *testing.T) {
	owners := map[string]string{}
	for _, g := range groups {
		for name := range strings.FieldsSeq(g.calls) {
			owners[name] = g.name
		}
	}
	forbidden := strings.Fields(forbiddenCalls)
	rapid.Check(t, func(t *rapid.T) {
		info := rapid.SampledFrom([]*arch.Info{arch.X86_64, arch.AARCH64}).Draw(t, "arch")
		allowed := append(rapid.SliceOf(rapid.SampledFrom(SyscallGroups())).Draw(t, "groups"), groupCore)
		decide := interpreter(t, compile(info, allowed))
		for number := range uint32(1100) {
			name, want := info.SyscallNumbers[int(number)], absent
			if slices.Contains(allowed, owners[name]) {
				want = allow
			} else if owners[name] != "" || slices.Contains(forbidden, name) {
				want = report
			}
			if got := decide(uint32(info.ID), number); got != want {
				t.Fatalf("call %d (%s): got %#x, want %#x", number, name, got, want)
			}
			if decide(uint32(info.ID), number|x32Bit) != report || decide(unix.AUDIT_ARCH_I386, number) != report {
				t.Fatalf("call %d gets through under another ABI", number)
			}
		}
	})
}

func TestCallNamesAreRealAndListedOnce(t *testing.T) {
	names := strings.Fields(forbiddenCalls)
	for _, g := range groups {
		names = append(names, strings.Fields(g.calls)...)
	}
	for i, name := range names {
		_, onX86 := arch.X86_64.SyscallNames[name]
		_, onARM := arch.AARCH64.SyscallNames[name]
		if !onX86 && !onARM && name != "umount" || slices.Index(names, name) != i {
			t.Errorf("%s is unknown, or listed twice", name)
		}
	}
}
