#include "core/tensor/first_pass.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/tensor/run_tensor.hpp"
#include "core/tensor/scheduler.hpp"
#include "core/tensor/strips.hpp"

namespace tensorkeep {
namespace {

class ReducedTensor final : public RunTensor {
 public:
  ReducedTensor(TensorType type, Reduction reduction)
      : RunTensor(std::move(type)), pass_(std::move(reduction), bytes()) {}

  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    std::ranges::copy(pass_.result().subspan(first * dtype_bits(type().dtype) / 8, out.size()),
                      out.begin());
  }

  TensorInputs inputs() const override {
    if (pass_.is_done()) return {};
    return {.tensors = {&pass_.reduction().input, 1}, .first_pass = &pass_};
  }

 private:
  FirstPass pass_;
};

}  // namespace

Tensor reduced_tensor(TensorType type, Reduction reduction) {
  return Tensor(std::make_shared<ReducedTensor>(std::move(type), std::move(reduction)));
}

std::span<const std::byte> FirstPass::result() const {
  if (!is_done()) run_on_demand();
  return result_.span;
}

void FirstPass::run_on_demand() const {
  const std::chrono::milliseconds period(interruption_milliseconds);
  std::unique_lock lock(mutex_);
  while (!has_changed_.wait_for(lock, period, [&] { return is_done() || !is_being_read_; })) {
    lock.unlock();
    InterruptionScope::poll();
    lock.lock();
  }
  if (is_done()) return;
  is_being_read_ = true;
  lock.unlock();
  const std::shared_ptr<void> turn(nullptr, [&](void*) {
    const std::scoped_lock again(mutex_);
    is_being_read_ = false;
    has_changed_.notify_all();
  });
  // The caller may be one of many workers, or may have asked for no more threads.
  const TransferOptions one_thread{.threads = 1};
  FirstPasses passes;
  passes.add(*this);
  passes.run_before(Job(0, one_thread));
}

void FirstPass::complete(Reducer& reducer) const {
  Buffer result = allocate(result_bytes_);
  reducer.finish(result.span);
  const std::scoped_lock lock(mutex_);
  if (is_done()) return;
  result_ = std::move(result);
  is_done_.store(true, std::memory_order_release);
  has_changed_.notify_all();
}

void FirstPasses::find_in(const Tensor& tensor, std::string_view file) {
  const TensorInputs inputs = tensor.inputs();
  if (!inputs.file.empty()) file = inputs.file;
  if (inputs.first_pass != nullptr) return add(*inputs.first_pass, file);
  if (inputs.tensors.size() > 1 && !seen_.insert(inputs.tensors.data()).second) return;
  for (const Tensor& input : inputs.tensors) find_in(input, file);
}

void FirstPasses::add(const FirstPass& pass, std::string_view file) {
  if (seen_.insert(&pass).second) pending_.push_back({&pass, file});
}

void FirstPasses::run_before(const Job& job) {
  if (pending_.empty()) return;
  // One pass may read the result of another, which may be one of these.
  FirstPasses beneath;
  for (const auto& [pass, file] : pending_) beneath.find_in(pass->reduction().input, file);
  beneath.run_before(job);
  std::erase_if(pending_, [](const Pending& each) { return each.pass->is_done(); });

  std::vector<StripGroup> groups;
  std::vector<std::unique_ptr<Reducer>> reducers;
  for (const auto& [pass, file] : pending_) {
    const Reduction& reduction = pass->reduction();
    groups.push_back({reduction.name, {reduction.input}, reduction.unit, file});
    reducers.push_back(reduction.start());
  }
  const auto reduce = [&](const Strip& strip) {
    const StripGroup& group = groups[strip.group];
    as_group(group, [&] { reducers[strip.group]->add(strip.elements, strip.bytes[0]); });
  };
  visit_strips({groups, {reduce}},
               {job.options().threads, [&](std::uint64_t, std::uint64_t) { job.report(); }});
  // Only now have the checksums vouched for what was read.
  for (std::size_t at = 0; at < pending_.size(); ++at)
    as_group(groups[at], [&] { pending_[at].pass->complete(*reducers[at]); });
}

}  // namespace tensorkeep
