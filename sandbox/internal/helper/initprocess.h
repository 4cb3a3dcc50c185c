#include <stdlib.h>

// first_process is all the memory that the process uses, besides the errno of the thread that starts it.
struct first_process {
	int socket;
	// proc is where the process mounts its namespace's /proc.
	char *proc;
	_Alignas(16) char stack[64 << 10];
};

// start_first_process returns the pid, or a negated error number.
int start_first_process(struct first_process *self);
