#include "formats/to_torch/torch_writer.hpp"

#include <algorithm>
#include <array>

#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "formats/torch/storage.hpp"

namespace tensorkeep::to_torch {
namespace {

/// For the newer dtypes, which have no class of their own.
constexpr torch::StorageClass untyped_storage{"torch.storage.UntypedStorage", {"", 1}};
constexpr std::string_view typed_maker = "torch._utils:_rebuild_tensor_v2";

const torch::StorageClass& storage_class_for(std::string_view dtype) {
  const torch::StorageClass* found = torch::find_storage_class(dtype);
  return found != nullptr ? *found : untyped_storage;
}

std::string_view torch_name_of(DType dtype) {
  if (dtype == DType::f4) return "float4_e2m1fn_x2";
  if (const std::string_view name = framework_name(dtype); !name.empty()) return name;
  fail(ErrorCode::unsupported, "torch has no dtype for {}. Leave it out with --exclude",
       dtype_name(dtype));
}

}  // namespace

Archive TorchWriter::finish_archive() { return {finish(), std::move(storages_)}; }

void TorchWriter::add_ordered_dict() {
  add_global("collections:OrderedDict");
  add(Op::empty_tuple);
  add(Op::reduce);
}

void TorchWriter::add_storage(const Memory& memory, std::string_view dtype) {
  const auto& [class_name, kind] = storage_class_for(dtype);
  if (memory.bytes.bytes() % kind.element_bytes != 0)
    fail_damaged("its bytes are not a whole number of {} values", kind.dtype);
  const auto [found, is_new] =
      stored_.emplace(std::pair(memory.name, class_name), Stored{storages_.size(), memory.device});
  if (is_new) storages_.push_back({std::string(memory.name), memory.bytes});
  names_.insert(memory.name);
  const auto& [position, device] = found->second;
  add(Op::mark);
  add_text("storage");
  add_global(std::string(class_name).replace(class_name.rfind('.'), 1, ":"));
  add_text(std::to_string(position));
  add_text(device.empty() ? "cpu" : device);
  add_integer(static_cast<std::int64_t>(memory.bytes.bytes() / kind.element_bytes));
  add(Op::tuple);
  add(Op::binpersid);
}

std::string_view TorchWriter::tensor_maker(const Memory& memory, const state::View& view) {
  const bool is_typed = view.dtype == memory.bytes.dtype() &&
                        &storage_class_for(torch_name_of(view.dtype)) != &untyped_storage;
  return is_typed ? typed_maker : "torch._utils:_rebuild_tensor_v3";
}

void TorchWriter::add_tensor_arguments(const Memory& memory, const state::View& view,
                                       bool requires_grad) {
  add_tuple([&] {
    add_storage(memory, framework_name(memory.bytes.dtype()));
    add_integer(static_cast<std::int64_t>(view.offset));
    add_sizes(view.shape);
    add_sizes(view.strides);
    add_flag(requires_grad);
    add_ordered_dict();
    if (tensor_maker(memory, view) != typed_maker)
      add_global(fmt::format("torch:{}", torch_name_of(view.dtype)));
  });
}

void TorchWriter::add_tensor(const Memory& memory, const state::View& view, bool requires_grad) {
  add_global(tensor_maker(memory, view));
  add_tensor_arguments(memory, view, requires_grad);
  add(Op::reduce);
}

void TorchWriter::add_tensor_of(const Memory& memory, std::string_view dtype,
                                const state::View& view) {
  const bool is_typed = &storage_class_for(dtype) != &untyped_storage;
  add_call(is_typed ? typed_maker : "torch._utils:_rebuild_tensor_v3", [&] {
    add_storage(memory, dtype);
    add_integer(0);
    add_sizes(view.shape);
    add_sizes(view.strides);
    add_flag(false);
    add_ordered_dict();
    if (!is_typed) add_global(fmt::format("torch:{}", dtype));
  });
}

Archive flat_archive(const TensorMap& tensors,
                     const std::vector<std::pair<std::string, std::string>>& names) {
  TorchWriter out;
  out.add(Op::empty_dict);
  out.add(Op::mark);
  for (const auto& [name, stored] : names) {
    const TorchWriter::Memory memory{stored, tensors.at(stored)};
    out.add_text(as_utf8(name));
    with_tensor(name, [&] {
      torch_name_of(memory.bytes.dtype());
      out.add_tensor(memory, state::row_major_view(memory.bytes.type()), false);
    });
  }
  out.add(Op::setitems);
  return out.finish_archive();
}

}  // namespace tensorkeep::to_torch
