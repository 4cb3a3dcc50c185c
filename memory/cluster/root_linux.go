package cluster

import "syscall"

// unprivileged lets root run Postgres, which refuses user id 0. In a user namespace the server is
// `nobody` and has no capabilities, while its files stay root's, inside a home closed to all others.
func unprivileged(attr *syscall.SysProcAttr) {
	const nobody = 65534
	attr.Cloneflags = syscall.CLONE_NEWUSER
	attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, HostID: 0, Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, HostID: syscall.Getegid(), Size: 1}}
}
