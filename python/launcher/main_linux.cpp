// The `tensorkeep` command of a self-contained wheel. The real program lies in the package, where
// it finds the bundled libraries; this only locates and runs it. It needs nothing but libc, or
// auditwheel would replace it with a Python script, which is slow to start.

#include <sys/auxv.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr int exit_cannot_run = 127;

/// Where installers put packages, from where they put commands.
constexpr const char* package_folders[] = {
    "../lib/" TENSORKEEP_PYTHON_FOLDER "/site-packages",    // venv, conda, --user
    "../lib64/" TENSORKEEP_PYTHON_FOLDER "/site-packages",  // Fedora, SUSE
    "../lib/" TENSORKEEP_PYTHON_FOLDER "/dist-packages",    // pip on Debian
    "../lib/python3/dist-packages",                         // Debian's own packages
    "..",                                                   // --target
};

}  // namespace

int main(int /*argc*/, char** argv) {
  char folder[PATH_MAX];
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel's own record of this file's path
  if (::realpath(reinterpret_cast<const char*>(::getauxval(AT_EXECFN)), folder) == nullptr) {
    std::perror("error: tensorkeep cannot find its own file");
    return exit_cannot_run;
  }
  *std::strrchr(folder, '/') = '\0';

  for (const char* packages : package_folders) {
    char program[2 * PATH_MAX];
    std::snprintf(program, sizeof program, "%s/%s/tensorkeep/bin/tensorkeep", folder, packages);
    ::execv(program, argv);
    if (errno != ENOENT && errno != ENOTDIR) {
      std::fprintf(stderr, "error: cannot run %s: %s\n", program, std::strerror(errno));
      return exit_cannot_run;
    }
  }
  std::fprintf(stderr,
               "error: the tensorkeep package is not installed beside %s. Link to this command "
               "instead of copying it, or run tensorkeep/bin/tensorkeep inside the package.\n",
               folder);
  return exit_cannot_run;
}
