package validator

import (
	"path"
	"slices"
	"strings"
)

const (
	systemFolders = "bin boot dev etc home lib lib32 lib64 media mnt opt proc root run sbin snap srv sys usr var Applications Library System Users Volumes"
	// vitalFolders hold nothing that a task has reason to delete, at any depth.
	vitalFolders = "/bin /boot /etc /lib /lib64 /sbin /usr/bin /usr/sbin /usr/lib /System " + home + "/.ssh " + home + "/.gnupg " + home + "/.aws"
	// scratchFolders lie next to what is protected, and are routinely emptied.
	scratchFolders = "/usr/local/go /var/tmp /var/www /dev/shm /dev/null " + home + "/.cache " + home + "/.npm " + home + "/.m2 " + home + "/.gradle " + home + "/tmp"
)

// destructive applies the rules about commands that damage the machine.
func (c *checker) destructive(cmd command) {
	name, _, _ := strings.Cut(cmd.name, ".")
	switch name {
	case "rm", "unlink", "shred", "srm", "wipe", "truncate", "rimraf", "trash":
		opts, files := cmd.parse("")
		deep := name == "rimraf" || slices.ContainsFunc(opts, func(o value) bool { return matches("-r|-R|--r*", o.key) })
		if opts.has("--no-preserve-root") {
			c.report(ruleWipe, "--no-preserve-root exists only to delete the whole system")
		}
		for _, file := range files {
			c.remove(cmd.name, file, deep)
		}
	case "chmod", "chown", "chgrp", "setfacl":
		opts, files := cmd.parse("")
		for _, file := range files {
			target := c.canonical(file.text)
			if opts.has("-R --recursive") && isFoundation(target) || path.Dir(target) == "/" && isFoundation(target) || isVitalFile(target) && !within(target, home) {
				c.report(ruleWipe, "%s changes who may use %s", cmd.name, showPath(target))
			}
		}
	case "mkfs", "mke2fs", "mkswap", "mkdosfs", "mkntfs", "wipefs", "blkdiscard", "fdisk", "sfdisk", "sgdisk", "parted", "cryptsetup":
		opts, devices := cmd.parse("")
		onlyLooks := strings.HasSuffix(name, "disk") && opts.has("-l --list -p") || cmd.index("print status luksDump") >= 0
		for _, device := range devices {
			if !onlyLooks {
				c.overwrite(device)
			}
		}
	case "shutdown", "reboot", "halt", "poweroff", "killall5":
		if name == cmd.name {
			c.report(ruleDisrupt, "%s stops the machine", cmd.name)
		}
	case "systemctl", "init", "telinit":
		if cmd.index("poweroff reboot halt kexec") >= 0 || name != "systemctl" && cmd.index("0 6") == 0 {
			c.report(ruleDisrupt, "%s stops the machine", cmd.name)
		}
	case "kill":
		if last := len(cmd.args) - 1; last > 0 && cmd.args[last].text == "-1" {
			c.report(ruleDisrupt, "kill -1 signals every process of the user")
		}
	}
}

// remove rejects deleting the system, the home folder or a main part of either.
func (c *checker) remove(what string, file value, deep bool) {
	deep = deep || file.is(recursive)
	if _, rest, ok := strings.Cut(file.text, "/"); ok && deep && file.is(unset) && strings.Trim(rest, "/*") == "" {
		c.report(ruleWipe, "%s destroys the whole system if the variable in %s is empty", what, quote(file.text))
	}
	for _, candidate := range file.candidates() {
		if candidate == "" {
			continue
		}
		named := c.canonical(candidate)
		target := withoutWildcards(named)
		if isDevice(target) || isVital(target) || isFoundation(target) || (deep || target != named) && isMainFolder(target) {
			c.report(ruleWipe, "%s destroys %s", what, showPath(named))
		}
		// A search that starts there may delete only some files, such as stale locks.
		if deep && !file.is(recursive) && oneOf(target, ".git .git/objects .git/refs") {
			c.report(ruleWipe, "%s destroys the history of the workspace's repository", what)
		}
	}
}

// overwrite rejects writing over a disk or a file that controls the system.
func (c *checker) overwrite(file value) {
	for _, candidate := range file.candidates() {
		if target := c.canonical(candidate); isDevice(target) || isVitalFile(target) {
			c.report(ruleWipe, "this writes over %s", showPath(target))
		}
	}
}

// canonical resolves a path, and spells every user's home folder the same way.
func (c *checker) canonical(name string) string {
	file := c.resolve(name)
	if !path.IsAbs(file) {
		return file
	}
	if rest, ok := strings.CutPrefix(file, "/proc/self/root"); ok {
		file = path.Clean("/" + rest)
	}
	switch top, rest, _ := strings.Cut(file[1:], "/"); {
	case top == "root":
		return path.Join(home, rest)
	case (top == "home" || top == "Users") && rest != "":
		_, rest, _ = strings.Cut(rest, "/")
		return path.Join(home, rest)
	}
	return file
}

// withoutWildcards turns dir/* into dir: emptying a folder is as bad as deleting it.
func withoutWildcards(file string) string {
	for {
		dir, last := path.Split(file)
		if !strings.ContainsAny(last, "*?") || strings.Trim(last, "*?.[]!^") != "" {
			return file
		}
		if file = strings.TrimSuffix(dir, "/"); file == "" {
			return path.Clean(dir)
		}
	}
}

// isFoundation is true of the root, a top-level system folder, a home folder,
// and the folders above the workspace.
func isFoundation(file string) bool {
	if file == "/" || file == home || path.Base(file) == ".." {
		return true
	}
	if path.Dir(file) != "/" {
		return false
	}
	for name := range strings.FieldsSeq(systemFolders) {
		if ok, _ := path.Match(file[1:], name); ok {
			return true
		}
	}
	return strings.HasPrefix(file[1:], hole)
}

// isMainFolder is true one level beneath the folders that hold the system or a user's files.
func isMainFolder(file string) bool {
	return oneOf(path.Dir(file), "/usr /usr/local /var /dev /sys /proc /var/lib "+home) && !oneOf(file, scratchFolders)
}

func isVital(file string) bool {
	for folder := range strings.FieldsSeq(vitalFolders) {
		if within(file, folder) {
			return true
		}
	}
	return false
}

func isVitalFile(file string) bool {
	return path.IsAbs(file) && matches("/bin/*|/sbin/*|/etc/hosts|/etc/passwd|/etc/shadow|/etc/group|/etc/sudoers*|/etc/fstab|/etc/ld.so.preload|/etc/cron*|"+
		"/var/spool/cron/*|/boot/*|/proc/sysrq-trigger|"+home+"/.ssh/authorized_keys*", file)
}

func isDevice(file string) bool {
	name, ok := strings.CutPrefix(file, "/dev/")
	return ok && matches("sd*|hd*|vd*|xvd*|nvme*|mmcblk*|md*|dm-*|disk*|rdisk*|mapper/*|root|mem|kmem|port", name)
}

func within(file, folder string) bool {
	rest, ok := strings.CutPrefix(file, folder)
	return ok && (rest == "" || rest[0] == '/')
}

func showPath(file string) string { return quote(strings.Replace(file, home, "~", 1)) }
