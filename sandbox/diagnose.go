package sandbox

import (
	"fmt"
	"os"
	"strings"
)

// UnavailableError is the error for something that this machine cannot enforce.
type UnavailableError struct {
	// What is the level or limit.
	What  string
	Cause string
	// Fix says how to mend it, and may span lines.
	Fix string
}

func (u *UnavailableError) Error() string {
	return fmt.Sprintf("%s is not available: %s\nfix: %s", u.What, u.Cause, u.Fix)
}

const appArmorFix = `AppArmor keeps programs from using user namespaces. Allow this one:
sudo tee /etc/apparmor.d/autonomic <<'EOF'
abi <abi/4.0>,
profile autonomic %q flags=(unconfined) {
  userns,
}
EOF
sudo apparmor_parser -r /etc/apparmor.d/autonomic`

const containerFix = `a container's defaults forbid new namespaces. Start it with
--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined
(it needs neither --privileged nor an added capability)`

// diagnose finds the likely reason why the confiner could not start. setting
// returns the content of a file of the system, or nothing.
func diagnose(cause string, setting func(path string) string) error {
	u := &UnavailableError{What: "the seccomp sandbox", Cause: cause}
	switch {
	case strings.Contains(cause, "Landlock"):
		u.Fix = "use Linux 5.19 or later, with landlock among the modules of the kernel's lsm= option " +
			"(on Ubuntu 22.04: sudo apt install linux-generic-hwe-22.04)"
	case strings.Contains(cause, "leases"):
		u.Fix = "sudo sysctl -w fs.leases-enable=1"
	case strings.Contains(cause, "seccomp listener"):
		u.Fix = "something above this process already intercepts system calls, as WSL's mirrored networking " +
			"and some container managers do; turn that off, or run outside it"
	case setting("/proc/sys/user/max_user_namespaces") == "0":
		u.Fix = "sudo sysctl -w user.max_user_namespaces=15000"
	case strings.Contains(setting("/proc/self/status"), "Seccomp:\t2") || strings.Contains(cause, "/proc"):
		u.Fix = containerFix
	case setting("/proc/sys/kernel/unprivileged_userns_clone") == "0":
		u.Fix = "sudo sysctl -w kernel.unprivileged_userns_clone=1"
	case setting("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
		program, _ := os.Executable() // it was just executed
		u.Fix = fmt.Sprintf(appArmorFix, program)
	default:
		u.Fix = "use a kernel that lets this user create user, mount, PID and network namespaces; " +
			"`unshare -Urmpfn --mount-proc true` tests for that"
	}
	return u
}

// readSetting returns the trimmed content of a small file, or nothing if it cannot be read.
func readSetting(path string) string {
	content, _ := os.ReadFile(path)
	return strings.TrimSpace(string(content))
}
