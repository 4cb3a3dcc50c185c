package config

// Muscle is the [muscle] table: where steps run.
type Muscle struct {
	// DefaultSandbox is read through Config.DefaultSandbox.
	DefaultSandbox string `toml:"default_sandbox"`
	// FirecrackerKernel is the microVM's kernel.
	FirecrackerKernel string `toml:"firecracker_kernel"`
	// FirecrackerRootfs is the microVM's root image.
	FirecrackerRootfs string `toml:"firecracker_rootfs"`
}

func (m *Muscle) defaults(*Config) {
	*m = Muscle{FirecrackerKernel: "data/vmlinux.bin", FirecrackerRootfs: "data/rootfs.ext4"}
}

func (m *Muscle) check(c *Config) error {
	m.FirecrackerKernel, m.FirecrackerRootfs = c.Expand(m.FirecrackerKernel), c.Expand(m.FirecrackerRootfs)
	return nil
}
