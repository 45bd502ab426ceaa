#include "formats/keras/contents.hpp"

#include <algorithm>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::keras {
namespace {

Tensor values_of(const hdf5::Object& object, const Collector& out) {
  const hdf5::Dataset& dataset = *object.dataset;
  const bool is_bfloat16 = object.text("dtype") == "bfloat16";
  if (dataset.content == hdf5::Content::opaque && !(is_bfloat16 && dataset.dtype == DType::u16)) {
    fail(ErrorCode::unsupported,
         "its elements are opaque bytes, and no attribute gives their type. If they are bfloat16, "
         "save the model as .keras or .weights.h5");
  }
  if (dataset.content == hdf5::Content::complex && dataset.dtype != DType::f32) {
    fail(ErrorCode::unsupported,
         "it is complex{}, and safetensors has only complex64. Save its two parts separately",
         dataset.dtype == DType::f64 ? "128" : fmt::format(" {}", dtype_name(dataset.dtype)));
  }
  Tensor tensor = hdf5::tensor_of(dataset, out.cache());
  if (dataset.content == hdf5::Content::numbers) return tensor;
  const DType dtype = dataset.content == hdf5::Content::complex ? DType::c64 : DType::bf16;
  return reinterpret(tensor, {dtype, dataset.shape});
}

/// Null for what may be a weight.
const char* reason_to_skip(hdf5::Content content) {
  switch (content) {
    case hdf5::Content::text:
      return "text";
    case hdf5::Content::references:
      return "references to other objects";
    case hdf5::Content::nothing:
      return "a dataset with no shape and no values";
    default:
      return nullptr;
  }
}

}  // namespace

std::string dotted(std::string path) {
  std::ranges::replace(path, '/', '.');
  return path;
}

std::string joined(std::string_view path, std::string_view name) {
  return fmt::format("{}{}{}", path, path.empty() ? "" : "/", name);
}

const hdf5::File& Contents::add_file(const SourcePtr& source, Collector& out) {
  const hdf5::File& file = files_.emplace_back(hdf5::read_file(source));
  const auto first_new = static_cast<std::ptrdiff_t>(datasets_.size());
  std::vector<bool> is_listed(file.objects.size());
  is_listed[0] = true;
  std::deque<std::pair<std::string, const hdf5::Object*>> pending{{"", &file.root()}};
  for (; !pending.empty(); pending.pop_front()) {
    const auto& [group_path, group] = pending.front();
    groups_.emplace(group_path, group);
    for (const hdf5::Link& link : group->links) {
      std::string path = joined(group_path, link.name);
      check_limit(Limit::header_bytes, path_bytes_ += path.size());
      if (link.is_external) {
        out.refuse(dotted(path),
                   "it is an external link, and other files are not opened. Open "
                   "the file that it leads to");
      } else if (link.target == hdf5::no_object) {
        out.skip(dotted(path), "a soft link to nothing in this file");
      } else if (const hdf5::Object& target = file.objects[link.target]; target.dataset) {
        datasets_.push_back({std::move(path), &target});
      } else if (target.is_group && (link.is_soft || is_listed[link.target])) {
        out.skip(dotted(path), "another link to a group that is listed");
      } else if (target.is_group) {
        is_listed[link.target] = true;
        pending.emplace_back(std::move(path), &target);
      }
    }
  }
  std::ranges::stable_sort(datasets_.begin() + first_new, datasets_.end(), {},
                           [](const Entry& entry) { return entry.object->dataset->position; });
  return file;
}

const hdf5::Object* Contents::group(const std::string& path) const {
  const auto found = groups_.find(path);
  return found != groups_.end() ? found->second : nullptr;
}

std::vector<Tensor> add_datasets(const Contents& contents, const std::vector<std::string>& names,
                                 Collector& out) {
  // Many links may lead to one dataset of many chunks, which is looked at once.
  std::map<const hdf5::Object*, Tensor> made;
  std::map<const hdf5::Object*, Error> failed;
  std::vector<Tensor> tensors;
  for (std::size_t at = 0; at < names.size(); ++at) {
    const hdf5::Object* object = contents.datasets()[at].object;
    if (const char* reason = reason_to_skip(object->dataset->content)) {
      out.skip(names[at], reason);
      continue;
    }
    out.add(names[at], [&] {
      if (const auto found = made.find(object); found != made.end()) return found->second;
      if (const auto found = failed.find(object); found != failed.end()) throw Error(found->second);
      try {
        return made.emplace(object, tensors.emplace_back(values_of(*object, out))).first->second;
      } catch (const Error& error) {
        failed.emplace(object, error);
        throw;
      }
    });
  }
  return tensors;
}

}  // namespace tensorkeep::keras
