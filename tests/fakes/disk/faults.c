// Preloaded into a board's programs. It counts each one's changes to the file system, and from
// number FAULT_AT on either kills the process (FAULT=kill) or finds the disk full (FAULT=full).
// The file FAULT_LOG gets a byte for each change.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int fails(int needs_space) {
    static int changes;
    const char *fault = getenv("FAULT"), *at = getenv("FAULT_AT"), *log = getenv("FAULT_LOG");
    if (log) {
        int file = open(log, O_WRONLY | O_CREAT | O_APPEND, 0600);
        if (write(file, ".", 1) != 1) abort();
        close(file);
    }
    if (!fault || changes++ < atoi(at)) return 0;
    if (!strcmp(fault, "kill")) raise(SIGKILL);
    errno = ENOSPC;
    return needs_space;
}

#define WRAP(name, needs_space, parameters, arguments) \
    int name parameters { return fails(needs_space) ? -1 : ((int(*) parameters)dlsym(RTLD_NEXT, #name))arguments; }

WRAP(fsync, 1, (int file), (file))
WRAP(mkdir, 1, (const char *path, mode_t mode), (path, mode))
WRAP(rename, 1, (const char *from, const char *to), (from, to))
WRAP(symlink, 1, (const char *from, const char *to), (from, to))
WRAP(linkat, 1, (int a, const char *from, int b, const char *to, int flags), (a, from, b, to, flags))
WRAP(unlinkat, 0, (int folder, const char *path, int flags), (folder, path, flags))
