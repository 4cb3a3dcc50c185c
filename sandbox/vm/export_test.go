package vm

// AddBootArgs extends the kernel's command line.
func (b *Backend) AddBootArgs(args string) { b.extraBootArgs += " " + args }
