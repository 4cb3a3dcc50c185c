package config

import "strings"

// Muscle is the [muscle] table: where steps run.
type Muscle struct {
	// DefaultSandbox is read through Config.DefaultSandbox.
	DefaultSandbox string `toml:"default_sandbox"`
	// FirecrackerKernel is the microVM's kernel.
	FirecrackerKernel string `toml:"firecracker_kernel"`
	// FirecrackerRootfs is the microVM's root image.
	FirecrackerRootfs string `toml:"firecracker_rootfs"`
	// VMM runs the microVM: "firecracker", the default, or "qemu", which emulates one without KVM.
	VMM string `toml:"vmm"`
	// VMMProgram is the VMM's executable. Empty finds it on the PATH.
	VMMProgram string `toml:"vmm_program"`
	// VMPool is how many microVMs may wait, booted, for their steps. The default is 2; zero boots none ahead.
	VMPool int `toml:"vm_pool"`
	// VMIdleMinutes is how long one of them waits. The default is 15.
	VMIdleMinutes int `toml:"vm_idle_minutes"`
}

func (m *Muscle) defaults(*Config) {
	*m = Muscle{
		FirecrackerKernel: "data/vmlinux.bin", FirecrackerRootfs: "data/rootfs.ext4",
		VMM: "firecracker", VMPool: 2, VMIdleMinutes: 15,
	}
}

func (m *Muscle) check(c *Config) error {
	m.FirecrackerKernel, m.FirecrackerRootfs = c.Expand(m.FirecrackerKernel), c.Expand(m.FirecrackerRootfs)
	if strings.Contains(m.VMMProgram, "/") {
		m.VMMProgram = c.Expand(m.VMMProgram)
	}
	switch m.VMM = strings.ToLower(m.VMM); {
	case m.VMM != "firecracker" && m.VMM != "qemu":
		return bad("muscle.vmm", "%q is no VMM; use firecracker or qemu", m.VMM)
	case m.FirecrackerKernel == "":
		return bad("muscle.firecracker_kernel", "is empty; name a file, or remove the line")
	case m.FirecrackerRootfs == "" || m.FirecrackerRootfs == m.FirecrackerKernel:
		return bad("muscle.firecracker_rootfs", "must name a file of its own; name one, or remove the line")
	case m.VMPool < 0 || m.VMPool > 64:
		return bad("muscle.vm_pool", "%d is out of range; use 0 to 64", m.VMPool)
	case m.VMIdleMinutes < 1 || m.VMIdleMinutes > 7*24*60:
		return bad("muscle.vm_idle_minutes", "%d is out of range; use 1 to 10080, which is a week", m.VMIdleMinutes)
	}
	return nil
}
