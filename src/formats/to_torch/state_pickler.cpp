#include "formats/to_torch/state_pickler.hpp"

#include <algorithm>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/to_torch/key_identity.hpp"
#include "transforms/views/long_reads.hpp"

namespace tensorkeep::to_torch {
namespace {

constexpr std::string_view parameter_class = "torch.nn.parameter:Parameter";

bool can_require_grad(DType dtype) {
  return is_wide_float(dtype) || is_float8(dtype) || dtype == DType::c64 || dtype == DType::f4 ||
         dtype == DType::f8_e8m0;
}

/// In bytes of a pickle that take as long. The parts of an instance are read again in each key that
/// has it, whether they are written or not.
std::uint64_t cost_of_reading(const Value& instance) {
  constexpr std::uint64_t bytes_for_a_part = 16;
  const Value state = instance.state();
  std::uint64_t parts = instance.each_argument().size() + instance.each_keyword().size();
  for (const Value& each :
       {instance, instance.each_argument()[0], state, state.each_item()[0], state.each_item()[1]})
    parts += each.each_item().size() + each.each_pair().size();
  const auto tensor = instance.tensor_node();
  return parts * bytes_for_a_part + instance.name().size() + (tensor ? tensor->name.size() : 0);
}

}  // namespace

StateArchive StatePickler::run() {
  add(state_.root());
  result_.archive = out_.finish_archive();
  result_.changed = places_.notes();
  return std::move(result_);
}

void StatePickler::refuse(std::string_view cause) const {
  fail(ErrorCode::unsupported, "{}: {}", quote(places_.here()), cause);
}

void StatePickler::add(const Value& value) {
  // `same` nodes can lead deeper than the structure itself does.
  check_limit(Limit::nesting, depth_++);
  if (value.kind() >= Kind::bytes) poll_in_long_read();
  add_node(value);
  --depth_;
}

void StatePickler::add_node(const Value& value) {
  switch (value.kind()) {
    case Kind::none:
      return out_.add(Op::none);
    case Kind::boolean:
      return out_.add_flag(value.integer() != 0);
    case Kind::integer:
      return add_integer(value);
    case Kind::real:
      return out_.add_real(value.real().value());
    case Kind::complex:
      return add_complex(value.complex().value());
    case Kind::text:
      return out_.add_text(value.text().value());
    case Kind::list:
      return add_list(value.items());
    case Kind::tuple:
      return add_tuple(value.items());
    case Kind::size:
      return out_.add_call("torch:Size", [&] { add_tuple(value.items()); });
    case Kind::dict:
    case Kind::ordered_dict:
    case Kind::counter:
      return add_mapping(value);
    case Kind::bytes:
    case Kind::ndarray:
    case Kind::numpy_scalar:
    case Kind::tensor:
      return add_stored(value);
    case Kind::global:
      return add_global(value.name());
    case Kind::instance:
      return add_shared(value);
  }
}

void StatePickler::add_integer(const Value& value) {
  if (const auto number = value.integer()) return out_.add_integer(*number);
  const std::string bytes = twos_complement(value.hexadecimal());
  if (bytes.size() > PickleWriter::most_integer_bytes) return add_huge_integer(value);
  out_.add_long(bytes);
}

void StatePickler::add_complex(std::complex<double> number) {
  out_.add_call("builtins:complex", [&] {
    out_.add_real(number.real());
    out_.add_real(number.imag());
  });
}

void StatePickler::add_bytes(const Tensor& bytes) {
  std::string content(bytes.bytes(), '\0');
  bytes.read_bytes(0, std::as_writable_bytes(std::span(content)));
  add_bytes(content);
}

void StatePickler::add_bytes(std::string_view content) {
  out_.add_call("_codecs:encode", [&] {
    out_.add_latin1(content);
    out_.add_text("latin1");
  });
}

void StatePickler::add_each(std::span<const Value> values) {
  for (std::size_t index = 0; index < values.size(); ++index)
    within(nullptr, index, [&] { add(values[index]); });
}

void StatePickler::add_tuple(std::span<const Value> values) {
  out_.add_tuple([&] { add_each(values); });
}

void StatePickler::add_list(std::span<const Value> values) {
  if (is_key_) return add_tuple(values);
  out_.add(Op::empty_list);
  if (values.empty()) return;
  out_.add(Op::mark);
  add_each(values);
  out_.add(Op::appends);
}

void StatePickler::add_key(const Value& key, Keys& earlier) {
  if (!has_plain_keys_ || is_key_) return add(key);
  const std::size_t start = out_.written().size();
  is_key_ = true;
  out_.shares_globals = false;
  key_start_ = start;
  add(key);
  is_key_ = false;
  out_.shares_globals = true;
  key_bytes_ += out_.written().size() - start;
  if (!earlier.insert(key_identity(out_.written().substr(start), start)).second)
    refuse("this key and an earlier one would be the same plain value. Add --keep-classes");
}

void StatePickler::add_pairs(const Pairs& pairs) {
  if (pairs.empty()) return;
  Keys keys;
  out_.add(Op::mark);
  for (std::size_t index = 0; index < pairs.size(); ++index) {
    within(&pairs[index].first, index, [&] {
      if (is_key_) out_.add(Op::mark);
      add_key(pairs[index].first, keys);
      add(pairs[index].second);
      if (is_key_) out_.add(Op::tuple);
    });
  }
  out_.add(is_key_ ? Op::tuple : Op::setitems);
}

void StatePickler::add_dict(const Pairs& pairs) {
  if (!is_key_) out_.add(Op::empty_dict);
  if (is_key_ && pairs.empty()) out_.add(Op::empty_tuple);
  add_pairs(pairs);
}

void StatePickler::add_set(std::span<const Value> members) {
  if (is_key_) return add_tuple(members);
  Keys keys;
  out_.add_call("builtins:set", [&] {
    out_.add_tuple([&] {
      for (std::size_t index = 0; index < members.size(); ++index)
        within(nullptr, index, [&] { add_key(members[index], keys); });
    });
  });
}

void StatePickler::add_mapping(const Value& value) {
  if (is_key_ || value.kind() == Kind::dict) return add_dict(value.pairs());
  if (value.kind() == Kind::counter)
    return out_.add_call("collections:Counter", [&] { add_dict(value.pairs()); });
  out_.add_ordered_dict();
  add_pairs(value.pairs());
  if (const auto metadata = value.metadata()) {
    out_.add(Op::empty_dict);
    out_.add_text("_metadata");
    add(*metadata);
    out_.add(Op::setitem);
    out_.add(Op::build);
  }
}

void StatePickler::check_key_bytes() const {
  // Keys share nothing, so a small structure could unfold without end.
  if (is_key_ && key_bytes_ + (out_.written().size() - key_start_) > get_limit(Limit::header_bytes))
    fail_limit(Limit::header_bytes, "the keys of its dicts are too large");
}

void StatePickler::remember(const Value& instance) {
  const auto id = instance.id();
  if (id && !is_key_ && !instances_.contains(*id)) instances_[*id] = out_.remember();
}

void StatePickler::add_shared(const Value& instance) {
  if (is_key_) key_bytes_ += cost_of_reading(instance);
  check_key_bytes();
  const auto id = instance.id();
  if (!id) return add_instance(instance);
  // A tensor stays one as a key, and is found only as the same object.
  const bool is_shared = !is_key_ || instance.tensor_node();
  if (const auto found = instances_.find(*id); found != instances_.end() && is_shared)
    return out_.recall(found->second);
  if (!open_instances_.insert(*id).second) {
    places_.remark("a reference back to an object that holds it is now None");
    return out_.add(Op::none);
  }
  add_instance(instance);
  open_instances_.erase(*id);
  if (is_shared && !instances_.contains(*id)) instances_[*id] = out_.remember();
}

TorchWriter::Memory StatePickler::memory_of(const state::TensorNode& node) const {
  if (node.requires_grad && !can_require_grad(node.view.dtype))
    refuse("an integer tensor cannot require a gradient, so the file is damaged");
  return {node.name, state_.memory_of(node.name), node.device};
}

void StatePickler::add_tensor(const state::TensorNode& node) {
  if (!node.prng.empty()) places_.remark("a JAX key is now the tensor of its data");
  const std::size_t copies = out_.copies();
  if (node.storage.empty()) {
    add_tensor_as(node, node.is_parameter ? parameter_class : "torch:Tensor", nullptr);
  } else {
    out_.add_storage(memory_of(node), node.storage);
  }
  if (out_.copies() > copies)
    places_.remark("this no longer shares its memory with a storage of another dtype");
}

void StatePickler::add_bytes_as_tensor(const Value& bytes, std::string_view dtype,
                                       const state::View& view) {
  out_.add_tensor_of(memory_of(bytes.tensor_node().value()), dtype, view);
}

void StatePickler::add_tensor_as(const state::TensorNode& node, std::string_view kind,
                                 const Value* state) {
  const TorchWriter::Memory memory = memory_of(node);
  if (kind == parameter_class) {
    return out_.add_call(state != nullptr ? "torch._utils:_rebuild_parameter_with_state"
                                          : "torch._utils:_rebuild_parameter",
                         [&] {
                           out_.add_tensor(memory, node.view, false);
                           out_.add_flag(node.requires_grad);
                           out_.add_ordered_dict();
                           if (state != nullptr) add(*state);
                         });
  }
  if (kind == "torch:Tensor" && state == nullptr)
    return out_.add_tensor(memory, node.view, node.requires_grad);
  out_.add_call("torch._tensor:_rebuild_from_type_v2", [&] {
    out_.add_global(TorchWriter::tensor_maker(memory, node.view));
    add_global(kind);
    out_.add_tensor_arguments(memory, node.view, node.requires_grad);
    if (state != nullptr) return add(*state);
    out_.add(Op::empty_dict);
  });
}

void StatePickler::add_stored(const Value& value) {
  const state::TensorNode node = value.tensor_node().value();
  if (is_key_) key_bytes_ += node.name.size();
  check_key_bytes();
  with_tensor(node.name, [&] {
    if (value.kind() == Kind::tensor) {
      if (!node.object) return add_tensor(node);
      if (tensors_.contains(*node.object)) return out_.recall(tensors_.at(*node.object));
      add_tensor(node);
      tensors_[*node.object] = out_.remember();
      return;
    }
    const std::pair key(value.kind(), node.name);
    if (!is_key_ && arrays_.contains(key)) return out_.recall(arrays_.at(key));
    if (value.kind() == Kind::bytes) {
      add_bytes(value.tensor().value());
    } else {
      add_numpy(value);
    }
    if (!is_key_) arrays_[key] = out_.remember();
  });
}

StateArchive state_archive(const state::SavedState& state, bool keeps_classes) {
  return keeps_classes ? with_classes(state) : with_plain_values(state);
}

}  // namespace tensorkeep::to_torch
