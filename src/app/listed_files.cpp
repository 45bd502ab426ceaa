#include "app/listed_files.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "app/config_fit.hpp"
#include "app/open_sets.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/base/workers.hpp"
#include "core/io/lazy_file.hpp"
#include "core/platform/paths.hpp"
#include "formats/state/other_names.hpp"
#include "models/derive/history.hpp"
#include "models/schemes/recognise.hpp"
#include "models/schemes/scales.hpp"
#include "stores/locations/location.hpp"
#include "tensorkeep/checksums.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep {
namespace {

struct Member {
  NamedModel opened;
  /// Resolved. Empty for a source.
  std::filesystem::path location;
  bool is_shard = false;
};

NamedModel open_alone(const ListedFile& file, const OpenOptions& options) {
  if (file.source) return {open_model(file.source, options), file.source->name()};
  return {open_model(file.location, options), Location(file.location).without_secrets()};
}

bool is_named_as_shard(const std::filesystem::path& location) {
  constexpr auto endings = std::to_array<std::string_view>({".safetensors", ".bin", ".pt", ".pth"});
  const std::string leaf = Location(location).leaf();
  return std::ranges::any_of(endings, [&](auto ending) { return leaf.ends_with(ending); });
}

Member open_member(ListedFile file, const OpenOptions& options, bool is_one_of_few) {
  if (!file.source) file.location = platform::path_of(resolved(file.location).text());
  const bool is_one_file = file.source || !is_folder(file.location);
  // As a bare source, it costs no read of the config and need not hold a descriptor.
  if (!file.source && is_one_file && is_named_as_shard(file.location)) {
    file.source = open_source(file.location, options.read_ahead);
    if (!is_one_of_few) file.source = sparing_descriptors(file.source);
  }
  NamedModel opened = open_alone(file, options);
  const Model& model = opened.model;
  const bool is_shard = is_one_file && model.files.size() == 1 &&
                        !history_of(model).input.is_in_archive &&
                        (model.format == "safetensors" || model.format == "torch");
  return {std::move(opened), std::move(file.location), is_shard};
}

/// Their weights stay quantized, since a member may hold only some parts of one.
std::vector<Member> open_members(std::span<const ListedFile> files, OpenOptions options) {
  options.decode_torch_tensors |= options.dequantize;
  options.dequantize = false;
  std::vector<Member> members(files.size());
  // A file object may belong to the calling thread.
  const bool has_sources =
      std::ranges::any_of(files, [](const ListedFile& file) { return file.source != nullptr; });
  for_each_index(files.size(), has_sources ? 1 : worker_count(0, headers_in_flight),
                 [&](std::size_t at) {
                   members[at] = open_member(files[at], options, files.size() <= few_shards);
                 });
  return members;
}

/// The first of `shard`'s tensors that `model` has too; null if there is none.
const NamedTensor* first_repeated(const Model& model, const Model& shard) {
  const TensorMap& tensors = shard.checkpoint.tensors;
  const auto found = std::ranges::find_if(tensors, [&](const NamedTensor& each) {
    return model.checkpoint.tensors.find(each.name) != nullptr;
  });
  return found == tensors.end() ? nullptr : &*found;
}

void add_shard(Model& model, const Model& shard) {
  Checkpoint& whole = model.checkpoint;
  const Checkpoint& part = shard.checkpoint;
  for (const auto& [name, tensor] : part.tensors) whole.tensors.add(name, tensor);
  whole.skipped.insert(whole.skipped.end(), part.skipped.begin(), part.skipped.end());
  whole.other_scales.insert(whole.other_scales.end(), part.other_scales.begin(),
                            part.other_scales.end());
  if (part.metadata) {
    if (!whole.metadata) whole.metadata.emplace();
    whole.metadata->insert(part.metadata->begin(), part.metadata->end());
  }
  // Each file has checksums of its own, so the whole has only the request for them.
  if (whole.metadata && whole.metadata->erase(checksums_key) > 0) request_checksums(whole.metadata);
  model.files.push_back(shard.files.front());
  std::set<std::string> imports(model.unsafe_imports.begin(), model.unsafe_imports.end());
  imports.insert(shard.unsafe_imports.begin(), shard.unsafe_imports.end());
  model.unsafe_imports.assign(imports.begin(), imports.end());
}

/// Keeps the shards of one model under one config, though they may lie in several folders.
class SharedConfig {
 public:
  /// False if the member's codes lie beside other settings than the earlier members' do.
  bool admits(const Member& member) {
    const auto has_codes = [](const NamedTensor& entry) {
      return quant::may_be_codes(entry.tensor.dtype());
    };
    if (member.location.empty() ||
        std::ranges::none_of(member.opened.model.checkpoint.tensors, has_codes))
      return true;
    if (file_.empty()) file_ = member.location;
    const Location first = Location(file_).parent();
    const Location own = Location(member.location).parent();
    return own.text() == first.text() ||
           settings_text(folder_at(own).get()) == settings_text(folder_at(first).get());
  }

  /// The file that the config lies beside; empty if no member has codes and a folder.
  const std::filesystem::path& file() const { return file_; }

 private:
  std::filesystem::path file_;
};

/// `first` has had the other shards added to it. With a `fault`, nothing is decoded.
NamedModel finished(Member first, const SharedConfig& config, const OpenOptions& options,
                    const std::optional<Error>& fault = std::nullopt) {
  Model& model = first.opened.model;
  const std::string& name = first.opened.name;
  if (first.is_shard) {
    model.checkpoint.quantized.clear();
    model.checkpoint.quantization_fault = fault;
    const auto& beside = config.file().empty() ? first.location : config.file();
    if (!fault) model = with_schemes_beside(std::move(model), beside, name);
  }
  if (options.dequantize)
    model.checkpoint = with_file(name, [&] { return dequantize(model.checkpoint); });
  return std::move(first.opened);
}

}  // namespace

Model with_schemes_beside(Model model, const std::filesystem::path& location,
                          const std::string& name) {
  const auto folder = location.empty() ? nullptr : folder_at(resolved(location).parent());
  recognise_quantized(model.checkpoint, folder.get());
  if (model.checkpoint.quantization_fault) model.checkpoint.quantization_fault->in_file(name);
  return model;
}

NamedModel open_as_one(std::span<const ListedFile> files, const OpenOptions& options) {
  if (files.empty()) {
    fail(ErrorCode::invalid_argument,
         "the list of files is empty. Give the model's folder, or the paths of its shards");
  }
  if (files.size() == 1) return open_alone(files.front(), options);
  std::vector<Member> members = open_members(files, options);
  Model& whole = members.front().opened.model;
  SharedConfig config;
  std::optional<Error> fault;
  for (const Member& member : members) {
    const auto& [shard, name] = member.opened;
    if (!member.is_shard) {
      throw Error(ErrorCode::invalid_argument,
                  "only single safetensors or torch files can be listed as shards. Give it alone")
          .in_file(name);
    }
    if (!fault && !config.admits(member)) {
      fault = make_error(ErrorCode::invalid_argument,
                         "its folder has other settings of quantization than that of {}. Open "
                         "each model by itself, or put one config beside all the shards",
                         quote(Location(config.file()).without_secrets()))
                  .in_file(name);
    }
    if (&shard == &whole) continue;
    if (const NamedTensor* repeated = first_repeated(whole, shard)) {
      throw Error(ErrorCode::invalid_argument,
                  "an earlier file in the list holds this tensor too. List the shards of one "
                  "model, or give its folder or its index")
          .in_tensor(repeated->name)
          .in_file(name);
    }
    add_shard(whole, shard);
  }
  std::vector<const Checkpoint*> shards;
  shards.reserve(members.size());
  for (const Member& member : members) shards.push_back(&member.opened.model.checkpoint);
  state::settle_structure(whole.checkpoint, shards, options.max_bytes);
  return finished(std::move(members.front()), config, options, fault);
}

std::vector<NamedModel> open_in_runs(std::span<const ListedFile> files,
                                     const OpenOptions& options) {
  std::vector<Member> members = open_members(files, options);
  std::vector<NamedModel> models;
  for (auto next = members.begin(); next != members.end();) {
    Member& first = *next++;
    Model& whole = first.opened.model;
    SharedConfig config;
    config.admits(first);
    while (first.is_shard && next != members.end() && next->is_shard &&
           first_repeated(whole, next->opened.model) == nullptr && config.admits(*next)) {
      add_shard(whole, (next++)->opened.model);
    }
    models.push_back(finished(std::move(first), config, options));
  }
  return models;
}

}  // namespace tensorkeep
