// A read-only FUSE view of the working directory, in which every read waits.
// Usage: slow_mount STATE_FILE [libfuse's options] MOUNT_POINT. slow_mount.py builds and runs it.

#define FUSE_USE_VERSION 31
#define _FILE_OFFSET_BITS 64

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse3/fuse.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

// Shared with the `Mount` of slow_mount.py, through STATE_FILE.
static struct {
  _Atomic uint64_t delay_us, reads, bytes, in_flight, most_in_flight;
}* state;
static int backing;

static const char* relative(const char* path) { return path[1] ? path + 1 : "."; }

static int describe(const char* path, struct stat* status, struct fuse_file_info* file) {
  int failed = file ? fstat((int)file->fh, status) : fstatat(backing, relative(path), status, 0);
  return failed ? -errno : 0;
}

static int list(const char* path, void* names, fuse_fill_dir_t add, off_t offset,
                struct fuse_file_info* file, enum fuse_readdir_flags flags) {
  DIR* folder = fdopendir(openat(backing, relative(path), O_RDONLY | O_DIRECTORY));
  if (!folder) return -errno;
  for (struct dirent* entry; (entry = readdir(folder));) add(names, entry->d_name, NULL, 0, 0);
  closedir(folder);
  return 0;
}

static int open_file(const char* path, struct fuse_file_info* file) {
  int descriptor = openat(backing, relative(path), O_RDONLY);
  if (descriptor < 0) return -errno;
  file->fh = descriptor;
  return 0;
}

static int read_late(const char* path, char* out, size_t size, off_t offset,
                     struct fuse_file_info* file) {
  uint64_t now = ++state->in_flight;
  uint64_t most = state->most_in_flight;
  while (most < now && !atomic_compare_exchange_weak(&state->most_in_flight, &most, now)) {
  }
  if (state->delay_us) usleep(state->delay_us);
  ssize_t count = pread((int)file->fh, out, size, offset);
  ++state->reads;
  if (count > 0) state->bytes += count;
  --state->in_flight;
  return count < 0 ? -errno : (int)count;
}

static int close_file(const char* path, struct fuse_file_info* file) {
  close((int)file->fh);
  return 0;
}

int main(int argc, char** argv) {
  static const struct fuse_operations operations = {
      .getattr = describe,
      .readdir = list,
      .open = open_file,
      .read = read_late,
      .release = close_file,
  };
  if (argc < 3) return 2;
  // libfuse unmounts on SIGTERM, so a caller that is killed leaves no mount behind.
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  backing = open(".", O_RDONLY | O_DIRECTORY);
  state = mmap(NULL, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
  if (backing < 0 || state == MAP_FAILED) {
    perror(argv[0]);
    return 1;
  }
  argv[1] = argv[0];
  return fuse_main(argc - 1, argv + 1, &operations, NULL);
}
