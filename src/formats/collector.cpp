#include "formats/collector.hpp"

#include <utility>

#include "base/arithmetic.hpp"
#include "base/text.hpp"

namespace tensorkeep {
namespace {

// As much as a safetensors header can hold, counting what each entry takes besides its name.
constexpr std::uint64_t max_name_bytes = 100'000'000;
constexpr std::uint64_t bytes_beside_a_name = 50;

std::string as_name(const std::string& path) { return is_utf8(path) ? path : printable(path); }

}  // namespace

void Collector::count_name(const std::string& name) {
  name_bytes_ += name.size() + bytes_beside_a_name;
  if (name_bytes_ <= max_name_bytes) return;
  throw make_error(ErrorCode::limit_exceeded,
                   "the file's names take more than {} bytes. If you trust it, load it and save "
                   "only its tensors",
                   with_commas(max_name_bytes))
      .in_tensor(name);
}

std::string Collector::unique_name(const std::string& path) {
  const std::string wanted = path.empty() ? "tensor" : as_name(path);
  std::string name = wanted;
  while (!name_uses_.emplace(name, 1).second)
    name = fmt::format("{}#{}", wanted, ++name_uses_[wanted]);
  count_name(name);
  return name;
}

void Collector::add(const std::string& path, const std::function<Tensor()>& make) {
  const std::string name = unique_name(path);
  try {
    Tensor tensor = make();
    if (tensor.bytes() > max_bytes_ - bytes_) {
      fail(ErrorCode::limit_exceeded,
           "its {} bring the tensors past {}, far more than the file's size. If you trust the "
           "file, raise the limit with --max-bytes",
           format_bytes(tensor.bytes()), format_bytes(max_bytes_));
    }
    bytes_ += tensor.bytes();
    checkpoint_.tensors.add(name, std::move(tensor));
  } catch (Error& error) {
    error.in_tensor(name);
    if (error.code() != ErrorCode::unsupported) throw;
    checkpoint_.skipped.push_back({name, error.cause(), true});
  }
}

void Collector::skip(const std::string& path, std::string reason) {
  count_name(path);
  checkpoint_.skipped.push_back(
      {path.empty() ? "(the whole file)" : as_name(path), std::move(reason)});
}

}  // namespace tensorkeep
