#include "app/open_archive.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "app/formats.hpp"
#include "app/model_folder.hpp"
#include "app/open_sets.hpp"
#include "app/packed_models.hpp"
#include "app/weight_names.hpp"
#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "core/io/read_text.hpp"
#include "core/safetensors/impostors.hpp"
#include "formats/containers/archive_folder.hpp"
#include "formats/containers/compressed.hpp"
#include "formats/containers/tar.hpp"
#include "formats/containers/window.hpp"
#include "models/config/model_config.hpp"
#include "models/derive/components.hpp"
#include "models/derive/history.hpp"

namespace tensorkeep {
namespace {

constexpr const char* nemo_config_name = "model_config.yaml";
constexpr const char* baselines_mark = "_stable_baselines3_version";
/// Stands for the path of an archive that has none.
constexpr const char* nameless_archive = "(archive)";
constexpr std::size_t most_reported_members = 100;
/// Each may be held in memory.
constexpr std::size_t most_compressed_pickles = 16;

/// Each layer has checked its own expansion, and these would multiply.
void check_total_bytes(const Model& model, std::uint64_t limit) {
  std::uint64_t bytes = 0;
  for (const auto& [name, tensor] : model.checkpoint.tensors) {
    if (tensor.bytes() > limit - bytes) {
      throw make_error(ErrorCode::limit_exceeded,
                       "its {} bring the tensors past {}, far more than the file's size. If you "
                       "trust the file, raise the limit with --max-bytes, or --limit expansion=N",
                       format_bytes(tensor.bytes()), format_bytes(limit))
          .in_tensor(name);
    }
    bytes += tensor.bytes();
  }
}

class ArchiveOpener {
 public:
  ArchiveOpener(std::shared_ptr<const ArchiveFolder> archive, const Location& path,
                OpenOptions options, std::uint64_t max_bytes)
      : archive_(std::move(archive)),
        top_{path.as_folder(), archive_},
        options_(std::move(options)),
        bytes_left_(max_bytes) {
    options_.decode_torch_tensors |= std::exchange(options_.dequantize, false);
  }

  Model run() {
    open_each(find_packed_models(archive_, options_));
    // So that the names are the same before the optimizer has any state.
    const bool needs_prefixes = models_.size() > 1 || has(members_.front().folder, baselines_mark);
    if (!needs_prefixes) return finished(alone());
    const auto opened = std::make_shared<const ArchiveOpener>(*this);
    Model model = finished(joined());
    if (model.components.empty()) {
      change_history(model).input.model_at = [opened](const std::string& root) {
        return opened->model_at(root);
      };
    }
    return model;
  }

 private:
  std::optional<std::pair<Model, std::string>> model_at(const std::string& root) const {
    const std::vector<std::string> names = packed_model_names(members_);
    const std::string first = root.substr(0, root.find('.'));
    const auto index = static_cast<std::size_t>(std::ranges::find(names, first) - names.begin());
    if (index == names.size()) return std::nullopt;
    ArchiveOpener one = *this;
    one.members_ = {members_[index]};
    one.models_ = {models_[index]};
    Model model = one.finished(one.alone());
    for (const Model& other : models_) {
      if (&other != &models_[index])
        change_history(model).deselected += other.checkpoint.tensors.size();
    }
    return std::pair(std::move(model), root.substr(std::min(root.size(), first.size() + 1)));
  }

  Model finished(Model model) {
    model.unsafe_imports.assign(unsafe_imports_.begin(), unsafe_imports_.end());
    Input& input = change_history(model).input;
    input.is_in_archive = true;
    input.is_folder = true;
    report_other_members(model);
    return model;
  }

  bool has(const std::string& folder, std::string_view name) const {
    return find_entry(archive_->list(folder), name) != nullptr;
  }

  [[noreturn]] void fail_without_weights() const {
    std::vector<std::string> names = archive_->paths();
    if (names.empty())
      fail(ErrorCode::unsupported, "this archive is empty, so it holds no weights");
    if (const auto inner = std::ranges::find_if(names, is_wrapped_name); inner != names.end()) {
      fail(ErrorCode::unsupported,
           "its member {} is packed or compressed too, and only one level is opened. Unpack the "
           "archive, and open that member",
           quote(*inner));
    }
    fail(ErrorCode::unsupported,
         "this archive holds no weights in a format that is read. It has {}: {}",
         count_of(names.size(), "file"), listed_names(names));
  }

  /// Null for a folder. A pickle is inflated, as joblib compresses its files by itself.
  SourcePtr file_of(const PackedModel& member) {
    if (member.file.empty()) return nullptr;
    SourcePtr file = archive_->open(member.path());
    return with_file(file->name(), [&] {
      const bool is_compressed_pickle =
          is_wrapped(file, "") && is_compressed(file) && inflated_start(file).starts_with('\x80');
      if (!is_compressed_pickle || ++compressed_pickles_ > most_compressed_pickles) return file;
      SourcePtr content = inflate_whole(file, bytes_left_);
      bytes_left_ -= content->size();
      return content;
    });
  }

  void open_each(const std::vector<PackedModel>& found) {
    std::optional<std::pair<PackedModel, Model>> first_empty;
    std::uint64_t tensors = 0;
    for (const PackedModel& member : found) {
      if (read_.contains(archive_->path_of(member.path()))) continue;
      Model model = open_packed(top_.inner(member.folder), file_of(member), options_);
      unsafe_imports_.insert(model.unsafe_imports.begin(), model.unsafe_imports.end());
      if (!member.file.empty()) read_.insert(archive_->path_of(member.path()));
      for (const ModelFile& file : model.files) read_.insert(file.name);
      const Checkpoint& own = model.checkpoint;
      if (own.tensors.empty() && std::ranges::none_of(own.skipped, &Skipped::is_tensor)) {
        without_tensors_.push_back(member.path());
        if (!first_empty) first_empty.emplace(member, std::move(model));
        continue;
      }
      tensors += own.tensors.size();
      if (!models_.empty()) check_limit(Limit::tensors, tensors);
      members_.push_back(member);
      models_.push_back(std::move(model));
    }
    if (!models_.empty()) return;
    if (!first_empty) fail_without_weights();
    without_tensors_.erase(without_tensors_.begin());
    members_.push_back(std::move(first_empty->first));
    models_.push_back(std::move(first_empty->second));
  }

  /// Makes `folder` the one with the model's config and other files.
  void settle_in(const std::string& folder, Model& model) {
    home_ = folder;
    const Place place = top_.inner(folder);
    Input& input = change_history(model).input;
    input.folder = place.path;
    input.files = model.folder = with_configs_kept(place.packed);
  }

  Model alone() {
    Model model = std::move(models_.front());
    home_ = members_.front().folder;
    // NeMo has kept weights in a subfolder, and its config and tokenizer at the top.
    if (!home_.empty() && has("", nemo_config_name)) settle_in("", model);
    return model;
  }

  bool is_described(const PackedModel& member) const {
    if (member.file.empty()) return has(member.folder, config_name);
    return is_adapter_stem(stem_of(member.file)) && has(member.folder, adapter_config_name);
  }

  Model joined() {
    const std::vector<std::string> names = packed_model_names(members_);
    const std::string common = common_folder(members_);
    Model whole{.format = models_.front().format};
    std::vector<Component> components;
    std::vector<Checkpoint> checkpoints;
    std::vector<Note> notes;
    bool are_subfolders = true;
    for (std::size_t index = 0; index < models_.size(); ++index) {
      Model& model = models_[index];
      const History& history = history_of(model);
      const bool is_native = model.format == "safetensors" || model.format == "torch";
      if (!is_native || model.format != whole.format) whole.format = "archive";
      are_subfolders &= is_native && model.components.empty() && members_[index].file.empty() &&
                        members_[index].folder == path_in(common, names[index]) &&
                        is_entry_name(names[index]);
      components.push_back({names[index], history.input.stem});
      whole.files.insert(whole.files.end(), model.files.begin(), model.files.end());
      for (const Note& note : history.left_alone)
        notes.push_back({path_in(names[index], note.name), note.reason});
      checkpoints.push_back(std::move(model.checkpoint));
    }
    const auto is_rank = [](const std::string& name) {
      return name.find("mp_rank_") != std::string::npos ||
             name.find("tp_rank_") != std::string::npos;
    };
    if (const auto rank = std::ranges::find_if(names, is_rank); rank != names.end()) {
      notes.push_back({*rank,
                       "this is one rank's part of a model-parallel checkpoint. The parts are not "
                       "joined, and each has its own prefix"});
    }
    for (std::size_t index = 0; index < members_.size() && !are_subfolders; ++index) {
      if (!is_described(members_[index])) continue;
      notes.push_back(
          {names[index], fmt::format("this model's config does not describe the archive's joined "
                                     "weights. Take the model by itself with --root {}",
                                     printable(names[index]))});
    }
    whole.checkpoint = join_components(components, checkpoints);
    // Each can then be written as the folder that it was, with its own config.
    if (are_subfolders) whole.components = std::move(components);
    History& history = change_history(whole);
    history.left_alone = std::move(notes);
    history.input.format = whole.format;
    history.input.has_config = are_subfolders;
    history.input.is_unverified = std::ranges::any_of(
        models_, [](const Model& each) { return history_of(each).input.is_unverified; });
    settle_in(common, whole);
    return whole;
  }

  /// Null for a member that a save to a folder copies, or reports by itself.
  const char* reason_to_leave_out(const std::string& path, const Model& model) const {
    const std::string leaf = path.substr(path.rfind('/') + 1);
    if (!lies_in(path, home_)) return "it lies outside the model's folder in the archive";
    const std::string inner = path.substr(path_in(home_, "").size());
    const std::string top = inner.substr(0, inner.find('/'));
    if (top != inner && carried_folders_.contains(top)) return nullptr;
    const bool is_index = is_index_name(leaf) && is_weights_name(leaf);
    if (is_index || leaf.starts_with('.') || leaf.ends_with(".distcp")) return nullptr;
    if (format_named(model.format).owns_folder)
      return top == inner ? "it lies beside the model's weights, and is not read" : nullptr;
    if (is_weights_name(leaf) || is_foreign_weights_name(leaf))
      return "it is another file of weights or of training state, and is not read";
    return top != inner ? "it lies in a folder that the model does not list" : nullptr;
  }

  void report_other_members(Model& model) {
    History& history = change_history(model);
    std::vector<Skipped>& skipped = model.checkpoint.skipped;
    const auto shown = [&](const std::string& path) {
      return as_utf8(lies_in(path, home_) ? path.substr(path_in(home_, "").size()) : "/" + path);
    };
    std::set<std::string> reported;
    for (const Skipped& entry : skipped) reported.insert(entry.name);
    for (const std::string& path : without_tensors_)
      skipped.push_back({shown(path), "this member holds no tensors"});
    for (const std::string& path : archive_->repeated())
      history.left_alone.push_back(
          {shown(path), "several members have this name. The last is taken"});
    for (std::string& name : listed_subfolders(*model.folder))
      carried_folders_.insert(std::move(name));
    for (const Component& component : model.components) carried_folders_.insert(component.name);

    std::size_t count = 0;
    for (const std::string& path : archive_->paths()) {
      if (read_.contains(archive_->path_of(path)) || reported.contains(shown(path))) continue;
      const char* reason = reason_to_leave_out(path, model);
      // A save to one file then says that it has no place for it.
      if (reason == nullptr && !is_index_name(path)) history.input.has_config = true;
      if (reason == nullptr && !is_wrapped_name(path)) continue;
      if (++count > most_reported_members) continue;
      if (reason != nullptr) skipped.push_back({shown(path), reason});
      if (is_wrapped_name(path)) {
        history.left_alone.push_back(
            {shown(path), "this member is packed or compressed too, and is not opened"});
      }
    }
    if (count > most_reported_members) {
      skipped.push_back(
          {"(other members)",
           fmt::format("{} more are not read", with_commas(count - most_reported_members))});
    }
  }

  std::shared_ptr<const ArchiveFolder> archive_;
  Place top_;
  OpenOptions options_;
  /// For compressed members, whose expansion would multiply that of the archive.
  std::uint64_t bytes_left_;
  std::size_t compressed_pickles_ = 0;
  /// Those with tensors. `models_` follows it.
  std::vector<PackedModel> members_;
  std::vector<Model> models_;
  std::vector<std::string> without_tensors_;
  /// By `path_of`.
  std::set<std::string> read_;
  std::set<std::string> unsafe_imports_;
  std::string home_;
  std::set<std::string> carried_folders_{"additional_chat_templates"};
};

/// What inflated without a fault is no damaged safetensors file, unless it is named as weights.
void refuse_unknown_content(const SourcePtr& content) {
  const Probe file{content, peek(*content, 0, tar_block_bytes), lower_case(file_name_of(*content))};
  if (format_by_ending(file.name) != nullptr || describe_impostor(file.start) ||
      format_by_content(file) != nullptr)
    return;
  fail(ErrorCode::unsupported, "this compressed file holds no weights in a format that is read");
}

Model open_inflated(const SourcePtr& file, const SourcePtr& content, const FolderPtr& beside,
                    const OpenOptions& options) {
  SourcePtr named = named_as_inflated(content, *file);
  if (options.format.empty()) refuse_unknown_content(named);
  Model model = open_one(named, beside, options);
  std::uint64_t stored = 0;
  for (ModelFile& each : model.files) {
    if (each.name == named->name()) each = {file->name(), file->size(), each.has_checksums};
    stored += each.bytes;
  }
  check_total_bytes(model, options.max_bytes.value_or(expansion_allowance(stored)));
  if (model.format == "gguf") change_history(model).input.open_gguf = [named] { return named; };
  return model;
}

}  // namespace

bool is_wrapped(const SourcePtr& file, std::string_view format) {
  if (format == "archive") return true;
  const bool may_be =
      !archive_kind_of(peek(*file, 0, tar_block_bytes)).empty() || !compression_of(file).empty();
  return may_be && with_file(file->name(), [&] { return find_format(file, "").name == "archive"; });
}

bool is_compressed(const SourcePtr& file) {
  // A tar starts with a name, which can look like anything.
  return archive_kind_of(peek(*file, 0, tar_block_bytes)).empty() && !compression_of(file).empty();
}

Model open_wrapped(const SourcePtr& file, const Location& path, const FolderPtr& beside,
                   const OpenOptions& options) {
  return with_file(file->name(), [&] {
    OpenOptions inside = options;
    if (inside.format == "archive") inside.format.clear();
    const std::uint64_t limit = options.max_bytes.value_or(expansion_allowance(file->size()));
    SourcePtr content = file;
    if (is_compressed(file)) {
      content = inflate_whole(file, limit);
      const std::string leaf = inflated_name(file_name_of(*file));
      const bool is_archive = !archive_kind_of(peek(*content, 0, tar_block_bytes)).empty() &&
                              is_wrapped(window(content, {0, content->size()}, leaf), "");
      if (!is_archive) return open_inflated(file, content, beside, inside);
    }
    const std::string name = file->name().empty() ? nameless_archive : file->name();
    // What is stored plain is no expansion, whatever limit the tensors have.
    auto archive =
        std::make_shared<const ArchiveFolder>(content, name, std::max(limit, content->size()));
    Model model =
        ArchiveOpener(std::move(archive), path.empty() ? nameless_archive : path, inside, limit)
            .run();
    check_total_bytes(model, limit);
    return model;
  });
}

}  // namespace tensorkeep
