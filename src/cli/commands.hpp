#pragma once

#include <string>
#include <vector>

// The commands, apart from parsing their arguments. Each returns its exit status.
namespace tensorkeep::cli {

inline constexpr int exit_success = 0;
inline constexpr int exit_failure = 1;
inline constexpr int exit_usage = 2;

struct InspectArguments {
  std::string file;
  bool all = false;
  bool json = false;
};
int inspect(const InspectArguments& arguments);

struct VerifyArguments {
  std::vector<std::string> files;
};
int verify(const VerifyArguments& arguments);

}  // namespace tensorkeep::cli
