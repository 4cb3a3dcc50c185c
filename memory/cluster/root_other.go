//go:build !linux

package cluster

import "syscall"

// unprivileged has no means here; Postgres itself tells root to use another account.
func unprivileged(*syscall.SysProcAttr) {}
