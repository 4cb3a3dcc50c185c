//go:build !amd64

package vm

func counterKHz() uint64 { return 0 }
