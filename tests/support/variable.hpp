#pragma once

#include <string>

#include "core/platform/process.hpp"
#include "support/system.hpp"

namespace tensorkeep::test {

/// Sets an environment variable for as long as it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value)
      : name_(name), old_(platform::environment_variable(name)) {
    set_variable(name, value);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { set_variable(name_, old_.empty() ? nullptr : old_.c_str()); }

 private:
  const char* name_;
  std::string old_;
};

}  // namespace tensorkeep::test
