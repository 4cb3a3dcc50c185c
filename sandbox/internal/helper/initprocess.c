// The first process of a cell's PID namespace. It shares the helper's memory, as copying that
// costs more than all the rest of a cell, and so it makes nothing but system calls.
#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "initprocess.h"

// serve answers with an error number: first for its mount, and then for each signal that it is sent.
static int serve(void *argument) {
	struct first_process *self = argument;
	// The memory has seen other steps' secrets.
	prctl(PR_SET_DUMPABLE, 0);
	signal(SIGCHLD, SIG_IGN);
	dup2(self->socket, 0);
	syscall(SYS_close_range, 1, ~0U, 0);
	int failed = chdir("/") || mount("proc", self->proc, "proc", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
	for (;;) {
		unsigned char message = failed ? errno : 0;
		// libc's own read, write and wait would touch the state of the thread that started this process.
		if (syscall(SYS_write, 0, &message, 1) != 1 || syscall(SYS_read, 0, &message, 1) != 1) {
			return 0;
		}
		failed = kill(-1, message);
		while (!failed && message == SIGKILL && syscall(SYS_wait4, -1, NULL, __WALL, NULL) >= 0) {
		}
	}
}

int start_first_process(struct first_process *self) {
	// With every signal blocked, none of Go's handlers runs there.
	sigset_t all, saved;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	int pid = clone(serve, self->stack + sizeof self->stack, CLONE_VM | SIGCHLD, self);
	int result = pid < 0 ? -errno : pid;
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	return result;
}
