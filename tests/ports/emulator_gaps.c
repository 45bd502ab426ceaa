// Preloaded into a program that runs under qemu-user, to do what a real kernel would.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

// The host's programs, such as the shell behind `popen`, could not load this library.
__attribute__((constructor)) static void hide_from_children(void) { unsetenv("LD_PRELOAD"); }

// Without a binfmt handler, the kernel cannot run HDF5's lister, which is for another architecture.
// As a handler would, this puts the emulator before it: EMULATOR is those words, each with a comma.
// The lister is run from a descriptor, and takes no arguments. Other programs are the host's.
int posix_spawnp(pid_t* id, const char* path, const posix_spawn_file_actions_t* actions,
                 const posix_spawnattr_t* attributes, char* const arguments[],
                 char* const environment[]) {
  __typeof__(posix_spawnp)* const spawn = dlsym(RTLD_NEXT, "posix_spawnp");
  if (strstr(path, "/proc/self/fd/") != path)
    return spawn(id, path, actions, attributes, arguments, environment);
  if (arguments[1] != NULL) return E2BIG;
  // `path` names a descriptor that will be closed before the emulator reads it, so it gets another.
  const int opened = open(path, O_RDONLY | O_CLOEXEC);
  if (opened < 0) return errno;
  const int inherited = fcntl(opened, F_DUPFD, STDERR_FILENO + 1);
  int error = inherited < 0 ? errno : 0;
  close(opened);
  if (error != 0) return error;

  char program[32];
  snprintf(program, sizeof program, "/proc/self/fd/%d", inherited);
  char* const command[] = {EMULATOR program, NULL};
  error = spawn(id, command[0], actions, attributes, command, environment);
  close(inherited);
  return error;
}

// qemu 7.2 refuses pages that are mapped with PROT_NONE, so no file would ever seem cold.
static long state_of(char* page, unsigned char* state) {
  if (syscall(SYS_mincore, page, 1, state) == 0) return 0;
  if (mprotect(page, 1, PROT_READ) != 0) return -1;
  const long result = syscall(SYS_mincore, page, 1, state);
  return mprotect(page, 1, PROT_NONE) == 0 ? result : -1;
}

// A page at a time, as qemu gives a state for each of the host's pages, which may be smaller.
int mincore(void* pages, size_t size, unsigned char* states) {
  for (size_t at = 0; at < size; at += getpagesize()) {
    if (state_of((char*)pages + at, states++) != 0) return -1;
  }
  return 0;
}
