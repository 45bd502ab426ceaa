#include "tensorkeep/error.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "core/platform/paths.hpp"

namespace tensorkeep {
namespace {

std::string_view advice_for(int number) {
  if (platform::is_out_of_space(number)) return ". Free some space, or choose another disk";
  if (number == EMFILE) return ". Close other files, or raise `ulimit -n`";
  if (number == EBUSY && platform::has_windows_names) return ". Close the program that has it open";
  return "";
}

}  // namespace

Error::Error(ErrorCode code, std::string cause) : code_(code), cause_(std::move(cause)) {
  compose();
}

Error Error::from_errno(int number, std::string_view action) {
  Error error(number == ENOENT ? ErrorCode::not_found : ErrorCode::io,
              fmt::format("cannot {}: {}{}", action, std::generic_category().message(number),
                          advice_for(number)));
  error.system_error_ = number;
  return error;
}

Error& Error::in_file(std::string_view file) {
  if (file_.empty()) file_ = without_secrets(file);
  return compose();
}

Error& Error::in_tensor(std::string_view tensor) {
  if (!tensor_) tensor_ = tensor;
  return compose();
}

Error& Error::known_as(std::string phrase) {
  phrase_ = std::move(phrase);
  return compose();
}

std::string Error::message() const {
  std::string text;
  if (!file_.empty()) text += printable(file_) + ": ";
  if (tensor_) text += "tensor " + quote(*tensor_) + ": ";
  return text + cause_;
}

Error& Error::compose() {
  what_ = message();
  if (!phrase_.empty()) what_ += " [" + phrase_ + "]";
  return *this;
}

}  // namespace tensorkeep
