#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <string_view>

#include "tensorkeep/error.hpp"

namespace tensorkeep::test {

/// As equality, but a failure does not print megabytes.
inline testing::AssertionResult same_bytes(std::string_view actual, std::string_view expected) {
  if (actual == expected) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << actual.size() << " bytes differ from the expected " << expected.size() << " at "
         << std::ranges::mismatch(actual, expected).in1 - actual.begin();
}

inline testing::AssertionResult mentions(const Error& error, std::string_view words) {
  if (std::string_view(error.what()).find(words) != std::string_view::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << '"' << words << "\" is not in: " << error.what();
}

/// What `work` throws. The test fails if it throws nothing, or anything else.
template <class Work>
Error error_of(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    return error;
  }
  throw std::logic_error("expected an Error, and nothing was thrown");
}

/// Names the instances of a suite after the `name` of each row.
inline constexpr auto row_name = [](const auto& info) { return std::string(info.param.name); };

}  // namespace tensorkeep::test

#define EXPECT_ERROR(error_code, ...) \
  EXPECT_EQ(::tensorkeep::test::error_of([&] { __VA_ARGS__; }).code(), ErrorCode::error_code)
