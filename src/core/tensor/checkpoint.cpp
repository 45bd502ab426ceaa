#include "tensorkeep/checkpoint.hpp"

#include <utility>

#include "tensorkeep/error.hpp"

namespace tensorkeep {

void TensorMap::add(std::string name, Tensor tensor) {
  // Names mostly arrive sorted, which makes the hint right.
  const auto position = positions_.emplace_hint(positions_.end(), name, entries_.size());
  if (position->second != entries_.size()) {
    throw Error(ErrorCode::invalid_argument, "two tensors have this name").in_tensor(name);
  }
  try {
    entries_.push_back({std::move(name), std::move(tensor)});
  } catch (...) {
    positions_.erase(position);
    throw;
  }
}

const Tensor* TensorMap::find(std::string_view name) const {
  const auto position = positions_.find(name);
  return position == positions_.end() ? nullptr : &entries_[position->second].tensor;
}

const Tensor& TensorMap::at(std::string_view name) const {
  const Tensor* tensor = find(name);
  if (tensor == nullptr) {
    throw Error(ErrorCode::not_found, "the checkpoint has no such tensor").in_tensor(name);
  }
  return *tensor;
}

}  // namespace tensorkeep
