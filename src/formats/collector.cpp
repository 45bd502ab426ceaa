#include "formats/collector.hpp"

#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "core/io/lazy_file.hpp"
#include "formats/layout/placer.hpp"
#include "transforms/views/bands.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t bytes_beside_a_name = 50;
constexpr std::size_t max_open_files = 100;

}  // namespace

Collector::Collector(const SourcePtr& source, FolderPtr folder, OpenOptions options)
    : folder_(std::move(folder)), options_(std::move(options)) {
  if (!source) return;
  first_name_ = source->name();
  files_.push_back({first_name_, source->size()});
  stored_bytes_ = source->size();
}

const Folder& Collector::folder() const {
  if (!folder_) fail(ErrorCode::not_found, "it needs the files beside it. Open it by its path");
  return *folder_;
}

SourcePtr Collector::open_beside(const std::string& name) {
  if (const auto found = opened_.find(name); found != opened_.end()) return found->second;
  if (!folder_)
    fail(ErrorCode::not_found, "it needs the file {} beside it. Open it by its path", quote(name));
  SourcePtr file = folder_->open_if_there(name);
  if (!file)
    fail(ErrorCode::not_found, "its file {} is missing. Download or copy it into the same folder",
         quote(name));
  // The first file may be named again, in its place among the others.
  if (file->name() == first_name_) {
    std::erase_if(files_, [&](const ModelFile& each) { return each.name == first_name_; });
  } else {
    stored_bytes_ += file->size();
  }
  files_.push_back({file->name(), file->size()});
  file = sparing_descriptors(std::move(file), opened_.size() >= max_open_files);
  return opened_[name] = std::move(file);
}

void Collector::count_name(const std::string& name) {
  name_bytes_ += name.size() + bytes_beside_a_name;
  // Each name is held several times over.
  if (const std::uint64_t most = get_limit(Limit::header_bytes) / 3; name_bytes_ > most) {
    with_tensor(name, [&] {
      fail_limit(
          Limit::header_bytes,
          fmt::format("the names up to this one take more than {} bytes", with_commas(most)));
    });
  }
}

std::string Collector::unique_name(const std::string& path) {
  check_limit(Limit::tensors, name_uses_.size());
  const std::string wanted = path.empty() ? "tensor" : as_utf8(path);
  std::string name = wanted;
  while (!name_uses_.emplace(name, 1).second)
    name = fmt::format("{}#{}", wanted, ++name_uses_[wanted]);
  count_name(name);
  return name;
}

const NamedTensor* Collector::add(const std::string& path, const std::function<Tensor()>& make) {
  const std::string name = unique_name(path);
  try {
    Tensor tensor = make();
    check_limit(Limit::rank, tensor.shape().size());
    // Tied weights and compression make tensors outweigh their files, but not by this much.
    const std::uint64_t limit = options_.max_bytes.value_or(expansion_allowance(stored_bytes_));
    if (tensor.bytes() > limit - bytes_) {
      fail(ErrorCode::limit_exceeded,
           "its {} bring the tensors past {}, far more than the file's size. If you trust the "
           "file, raise the limit with --max-bytes, or --limit expansion=N",
           format_bytes(tensor.bytes()), format_bytes(limit));
    }
    bytes_ += tensor.bytes();
    checkpoint_.tensors.add(name, in_bands_if_far(std::move(tensor), cache_));
    return &checkpoint_.tensors[checkpoint_.tensors.size() - 1];
  } catch (Error& error) {
    error.in_tensor(name);
    if (error.code() != ErrorCode::unsupported) throw;
    checkpoint_.skipped.push_back({name, error.cause(), true});
    return nullptr;
  }
}

void Collector::add_quantized(std::string scheme, std::vector<std::string> parts, TensorType type,
                              std::function<Tensor(DType)> decode, WeightLayout layout) {
  std::uint64_t bytes = 0;
  for (const std::string& part : parts) bytes += checkpoint_.tensors.at(part).bytes();
  std::string name = parts.front();
  auto packing = std::make_shared<Packing>();
  packing->split = std::bind_front(&WeightLayout::split, std::move(layout));
  packing->is_declared = true;
  checkpoint_.quantized.push_back({std::move(name), std::move(scheme), std::move(type),
                                   std::move(decode), std::move(parts), bytes, std::move(packing)});
}

void Collector::add_scale(const std::string& name, const std::string& codes) {
  if (!scales_.emplace(name, codes).second) return;
  // Few names can make many pairs, so each pair counts as much as a name.
  if (!codes.empty()) count_name(name + codes);
  checkpoint_.other_scales.push_back({name, codes});
}

void Collector::refuse(const std::string& path, std::string reason) {
  checkpoint_.skipped.push_back({unique_name(path), std::move(reason), true});
}

void Collector::set_roles(layout::Roles roles) {
  roles_ = std::make_shared<const layout::Roles>(std::move(roles));
}

void Collector::add_metadata(std::string_view key, std::string_view value) {
  if (!checkpoint_.metadata) checkpoint_.metadata.emplace();
  (*checkpoint_.metadata)[as_utf8(key)] = as_utf8(value);
}

void Collector::skip(const std::string& path, std::string reason) {
  count_name(path);
  checkpoint_.skipped.push_back(
      {path.empty() ? "(the whole file)" : as_utf8(path), std::move(reason)});
}

}  // namespace tensorkeep
