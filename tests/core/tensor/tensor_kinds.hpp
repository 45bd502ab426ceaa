#pragma once

#include <string>
#include <vector>

#include "tensorkeep/tensor.hpp"

namespace tensorkeep::test {

/// A tensor, and the row-major bytes that it must give, worked out without reading it.
struct Specimen {
  Tensor tensor;
  std::string expected;
};

struct TensorKind {
  const char* name;
  Specimen (*make)();
};

/// Every kind of tensor has a row here, and so passes the whole suite in tensor_test.cpp.
std::vector<TensorKind> tensor_kinds();

/// The elements of a box, picked one by one. For F4 and F6, its rows must be whole bytes.
std::string cut(const TensorType& type, const std::string& whole, const Box& box);

}  // namespace tensorkeep::test
