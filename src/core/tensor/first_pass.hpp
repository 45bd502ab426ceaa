#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/tensor.hpp"

// For small values, such as scales or norms, that depend on all of a large tensor.
namespace tensorkeep {

class Job;

/// One attempt at a first pass.
class Reducer {
 public:
  virtual ~Reducer() = default;

  /// Takes each element of the input once, in any order, from many threads.
  virtual void add(Range elements, std::span<const std::byte> values) = 0;
  /// Writes the result's row-major bytes.
  virtual void finish(std::span<std::byte> out) = 0;
};

struct Reduction {
  /// The tensor that errors name.
  std::string name;
  Tensor input;
  /// `Reducer::add` gets whole multiples of this many elements, such as a row.
  std::uint64_t unit = 1;
  std::function<std::unique_ptr<Reducer>()> start;
};

/// The result of a reduction, which is kept once it is known. A transfer or a measurement that
/// finds it among the `inputs` of its tensors computes it first, in parallel with the others.
/// Otherwise the first read does, on its own thread. After a failure, the next read tries again.
Tensor reduced_tensor(TensorType type, Reduction reduction);

/// The state of one `reduced_tensor`.
class FirstPass {
 public:
  FirstPass(Reduction reduction, std::uint64_t result_bytes)
      : reduction_(std::move(reduction)), result_bytes_(result_bytes) {}

  const Reduction& reduction() const { return reduction_; }
  bool is_done() const { return is_done_.load(std::memory_order_acquire); }
  /// Runs the pass if need be. Other threads that ask meanwhile wait, and can be interrupted.
  std::span<const std::byte> result() const;
  /// Keeps the result of a reducer that has had every element, unless one is kept already.
  void complete(Reducer& reducer) const;

 private:
  void run_on_demand() const;

  Reduction reduction_;
  std::uint64_t result_bytes_;
  mutable std::mutex mutex_;
  mutable std::condition_variable has_changed_;
  /// Only a read sets this. A job that did could wait for itself, through a tensor that does not
  /// list its inputs.
  mutable bool is_being_read_ = false;
  mutable std::atomic<bool> is_done_{false};
  mutable Buffer result_;
};

/// The passes that some tensors wait for. Those tensors must outlive it.
class FirstPasses {
 public:
  /// `file` is for errors, as `TensorInputs::file` is.
  void find_in(const Tensor& tensor, std::string_view file = {});
  void add(const FirstPass& pass, std::string_view file = {});
  /// Runs them on the job's threads. Its progress stands still meanwhile, but is reported.
  void run_before(const Job& job);

 private:
  struct Pending {
    const FirstPass* pass;
    std::string_view file;
  };

  std::vector<Pending> pending_;
  /// The passes and the lists of several inputs that were met, as many tensors may share one.
  std::set<const void*> seen_;
};

}  // namespace tensorkeep
