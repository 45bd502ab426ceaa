#include "models/gguf/export_tensors.hpp"

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/tensor/run_tensor.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/blocks/encoded_tensor.hpp"
#include "transforms/measure/same_bytes.hpp"

namespace tensorkeep {
namespace {

using families::Need;

/// Buffers that Transformers computes, and once stored.
constexpr Words computed_buffers = "attn.bias attn.masked_bias rotary_emb.inv_freq position_ids";

bool is_all_zeros(const Tensor& vector) {
  return vector.shape().size() == 1 && is_wide_float(vector.dtype()) &&
         std::ranges::all_of(cast(vector, DType::f64).values<double>(),
                             [](double value) { return value == 0; });
}

/// Makes a NaN in one expert name that expert, and not the stack of all.
class CheckedExpert final : public RunTensor {
 public:
  explicit CheckedExpert(const NamedTensor& expert)
      : RunTensor(expert.tensor.type()), name_(expert.name), input_(finite_only(expert.tensor)) {}

  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    with_tensor(name_, [&] { input_.read_bytes(first * dtype_bits(type().dtype) / 8, out); });
  }
  TensorInputs inputs() const override { return TensorInputs::in_step_with(input_); }

 private:
  std::string name_;
  Tensor input_;
};

/// The link's changes only choose rows, so they apply to the codes and the scales alike.
std::vector<Tensor> repack(const Link& link, const Mxfp4Experts& experts) {
  families::Tensors codes{experts.codes};
  families::Tensors scales{experts.scales};
  for (const families::Change& change : link.module->weight_changes) {
    change(codes);
    change(scales);
  }
  for (std::size_t at = 0; at < codes.size(); ++at) codes[at] = repacked({codes[at], scales[at]});
  return codes;
}

}  // namespace

TensorExporter::TensorExporter(const TensorMap& tensors, const families::Architecture& architecture,
                               const std::map<std::string, Mxfp4Experts>& mxfp4)
    : tensors_(tensors),
      architecture_(architecture),
      mxfp4_(mxfp4),
      parts_apart_(architecture.layout().parts_apart()) {
  for (const NamedTensor& entry : tensors)
    by_short_name_.emplace(architecture.short_name(entry.name), &entry);
}

const NamedTensor* TensorExporter::find(const std::string& short_name) const {
  const auto found = by_short_name_.find(short_name);
  return found != by_short_name_.end() ? found->second : nullptr;
}

const NamedTensor* TensorExporter::find(const Link& link, std::uint64_t expert) const {
  const NamedTensor* found = find(link.name(expert));
  for (const std::string& name : link.module->tied_names) {
    if (found == nullptr && !link.is_bias) found = find(name);
  }
  return found;
}

bool TensorExporter::has_inputs_apart() const {
  return std::ranges::any_of(parts_apart_, [&](const families::Apart& part) {
    const auto next = by_short_name_.lower_bound(part.start);
    return part.is_input && next != by_short_name_.end() && next->first.starts_with(part.start);
  });
}

void TensorExporter::add_projector(const families::Layout& layout, GgufModel& out) {
  add(layout, false, out);
  std::erase_if(parts_apart_, [](const families::Apart& part) { return part.is_input; });
  std::ranges::copy(layout.parts_apart(), std::back_inserter(parts_apart_));
}

void TensorExporter::add(const families::Layout& layout, bool needs_head, GgufModel& out) {
  const std::vector<Link> links = links_of(layout, [&](const Link& link) {
    const NamedTensor* stored = find(link, 0);
    if (stored == nullptr) return Fit::absent;
    return stored->tensor.shape() == link.shape() ? Fit::exact : Fit::misshapen;
  });
  const auto head =
      std::ranges::find_if(links, [](const Link& link) { return link.is(families::roles::head); });
  const NamedTensor* embedding = nullptr;
  for (const Link& link : links) {
    const NamedTensor* stored = find(link, 0);
    if (link.is(families::roles::embedding)) {
      // A save that drops tied weights may have kept either name.
      if (stored == nullptr && architecture_.is_tied() && head != links.end())
        stored = find(*head, 0);
      embedding = stored;
    }
    if (link.is(families::roles::head) && embedding != nullptr) {
      add_head(link, *embedding, needs_head, out);
    } else if (stored != nullptr || link.need() == Need::always) {
      add_link(link, stored, out);
    }
  }
}

void TensorExporter::add_head(const Link& link, const NamedTensor& embedding, bool needs_head,
                              GgufModel& out) {
  using families::TiedHead;
  const NamedTensor* head = find(link, 0);
  const TiedHead rule = architecture_.family().tied_head;
  const bool is_tied =
      head == nullptr ? architecture_.is_tied() || !needs_head
                      : architecture_.is_tied() && have_same_bytes(head->tensor, embedding.tensor);
  if (is_tied) {
    used_.insert(head);
    if (rule == TiedHead::copied) add_link(link, &embedding, out);
  } else if (rule != TiedHead::required_to_be_tied &&
             (head != nullptr || link.need() == Need::always)) {
    add_link(link, head, out);
  } else if (link.need() == Need::always) {
    throw make_error(ErrorCode::unsupported,
                     "llama.cpp's {} uses the embedding as its head, and this model's are not tied",
                     architecture_.family().gguf)
        .in_tensor(link.name());
  }
}

Tensor TensorExporter::take(const Link& link, const NamedTensor* stored, std::uint64_t expert) {
  if (stored == nullptr) {
    throw make_error(
        ErrorCode::not_found,
        "this tensor is missing, and the config calls for it. Convert the whole model, "
        "under Transformers' names")
        .in_tensor((link.module->is_outside ? "" : architecture_.prefix()) + link.name(expert));
  }
  const Tensor& tensor = stored->tensor;
  if (tensor.shape() != link.shape() ||
      !(is_wide_float(tensor.dtype()) || is_float8(tensor.dtype()))) {
    throw make_error(ErrorCode::corrupt,
                     "this tensor is {} {}, and the config calls for floats of {}. Check that the "
                     "config belongs to these weights",
                     dtype_name(tensor.dtype()), format_shape(tensor.shape()),
                     format_shape(link.shape()))
        .in_tensor(stored->name);
  }
  used_.insert(stored);
  for (const std::string& name : link.module->tied_names) {
    const NamedTensor* copy = find(name);
    if (copy != nullptr && !link.is_bias && have_same_bytes(copy->tensor, tensor))
      used_.insert(copy);
  }
  return link.module->experts > 0 ? Tensor(std::make_shared<CheckedExpert>(*stored)) : tensor;
}

void TensorExporter::add_link(const Link& link, const NamedTensor* first, GgufModel& out) {
  families::Tensors tensors;
  for (std::uint64_t expert = 0; expert < link.count(); ++expert)
    tensors.push_back(take(link, expert == 0 ? first : find(link, expert), expert));
  with_tensor(first->name, [&] { link.apply(tensors); });
  const auto codes = mxfp4_.find(first->name);
  const std::vector<Tensor> blocks = codes != mxfp4_.end() && link.module->has_inputs_first
                                         ? repack(link, codes->second)
                                         : std::vector<Tensor>();
  const std::vector<std::string> names = link.gguf_names();
  for (std::size_t at = 0; at < names.size(); ++at) {
    out.checkpoint.tensors.add(names[at], tensors.at(at));
    out.input_names.push_back(first->name);
    if (!blocks.empty()) out.mxfp4_blocks.emplace(names[at], blocks[at]);
  }
}

void TensorExporter::check_rest(std::vector<Skipped>& skipped) const {
  const std::vector<families::Apart>& parts = parts_apart_;
  std::set<const families::Apart*> reported;
  for (const NamedTensor& entry : tensors_) {
    const std::string& name = entry.name;
    if (used_.contains(&entry) || computed_buffers.has_end_of(name)) continue;
    const std::string short_name = architecture_.short_name(name);
    const auto part = std::ranges::find_if(
        parts, [&](const families::Apart& each) { return short_name.starts_with(each.start); });
    if (part != parts.end()) {
      if (!part->reason.empty() && reported.insert(&*part).second)
        skipped.push_back(
            {name.substr(0, name.find(part->start)) + part->start + "*", part->reason});
    } else if (Words("k_scale v_scale").has_end_of(name)) {
      skipped.push_back({name, "llama.cpp scales its cache by itself"});
    } else if (name.ends_with(".bias") && is_all_zeros(entry.tensor)) {
      // AutoGPTQ gives every linear layer a bias.
      skipped.push_back({name, "this bias is all zeros, and llama.cpp needs none"});
    } else {
      throw make_error(ErrorCode::unsupported,
                       "llama.cpp's {} has no place for this tensor. If the model can do without "
                       "it, leave it out with --exclude",
                       architecture_.family().gguf)
          .in_tensor(name);
    }
  }
}

}  // namespace tensorkeep
