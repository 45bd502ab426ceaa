#include "core/tensor/read_profile.hpp"

#include <algorithm>
#include <set>

#include "core/base/workers.hpp"

namespace tensorkeep {
namespace {

class ProfileFinder {
 public:
  void add(const TensorInputs& inputs) {
    if (inputs.tensors.size() > 1 && !seen_.insert(inputs.tensors.data()).second) return;
    for (const Tensor& input : inputs.tensors) add(input);
  }

  const ReadProfile& profile() const { return profile_; }

 private:
  void add(const Tensor& tensor) {
    if (const TensorInputs inputs = tensor.inputs(); !inputs.tensors.empty()) return add(inputs);
    // Thousands of chunks may lie in one file, which is asked once.
    if (!seen_.empty()) {
      const auto layout = tensor.layout();
      if (layout && !sources_.insert(layout->source).second) return;
    }
    profile_.add(ReadProfile::from_depth(tensor.depth()));
  }

  ReadProfile profile_;
  /// The lists of several inputs that were walked, as many tensors may share one.
  std::set<const Tensor*> seen_;
  std::set<std::shared_ptr<const Source>> sources_;
};

}  // namespace

void ReadProfile::add(const ReadProfile& other) {
  reads_in_flight = std::max(reads_in_flight, other.reads_in_flight);
  in_order |= other.in_order;
  is_network |= other.is_network;
  request_bytes = std::max(request_bytes, other.request_bytes);
}

ReadProfile ReadProfile::from_depth(unsigned depth) {
  if (depth == 1) return {.in_order = true};
  if (depth < network_depth) return {.reads_in_flight = depth};
  return {.reads_in_flight = depth, .is_network = true, .request_bytes = network_request_bytes};
}

unsigned ReadProfile::as_depth() const { return in_order ? 1 : reads_in_flight; }

ReadProfile profile_of(const Source& source, Range range) {
  return ReadProfile::from_depth(source.depth(range));
}

ReadProfile profile_of(const Tensor& tensor) {
  const TensorInputs inputs = tensor.inputs();
  return inputs.tensors.empty() ? ReadProfile::from_depth(tensor.depth()) : profile_of(inputs);
}

ReadProfile profile_of(const TensorInputs& inputs) {
  ProfileFinder finder;
  finder.add(inputs);
  return finder.profile();
}

void ProfileSample::pass(const Tensor& tensor) {
  passed_ += tensor.bytes();
  if (passed_ <= next_sample_) return;
  const ReadProfile sampled = profile_of(tensor);
  profile_.add(sampled);
  has_parallel_reads_ |= sampled.reads_in_flight > 0 && !sampled.in_order;
  next_sample_ = passed_ + step_;
}

ReadProfile ProfileSample::profile() const {
  ReadProfile result = profile_;
  result.in_order &= !has_parallel_reads_;
  return result;
}

}  // namespace tensorkeep
