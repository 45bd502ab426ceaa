#include "core/platform/numbers.hpp"

namespace tensorkeep::platform {

std::from_chars_result parse_double(std::string_view text, double& value) {
  return std::from_chars(text.data(), text.data() + text.size(), value);
}

}  // namespace tensorkeep::platform
