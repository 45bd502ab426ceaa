#include "models/tokenizers/settings_file.hpp"

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "models/config/model_config.hpp"
#include "models/tokenizers/vocabulary.hpp"

namespace tensorkeep::tokenizers {

SettingsFile::SettingsFile(std::string_view text, const std::string& name,
                           std::vector<Skipped>& skipped)
    : JsonDocument(text, name, ErrorCode::corrupt), name_(name), skipped_(skipped) {}

std::unique_ptr<const SettingsFile> SettingsFile::in(const Folder& folder, const std::string& name,
                                                     std::vector<Skipped>& skipped) {
  const auto file = folder.open_if_there(name);
  return with_file(file ? file->name() : "", [&] {
    return std::make_unique<SettingsFile>(file ? read_text(*file) : "{}", name, skipped);
  });
}

void SettingsFile::remark(std::string_view key, std::string reason) const {
  if (remarked_.emplace(key).second)
    skipped_.push_back({fmt::format("{}: {}", name_, key), std::move(reason)});
}

void SettingsFile::remark_unknown(std::string_view key) const {
  remark(key, "this setting is not known, and is not written to GGUF");
}

void SettingsFile::check_keys(Json value, std::string_view path, Words known) const {
  for (const auto [key, member] : object(value, path)) {
    if (!known.contains(key) && !is_unset(member))
      remark_unknown(fmt::format("{}{}{}", path, path.empty() ? "" : ".", key));
  }
}

std::string read_utf8(const Source& file) {
  const std::string text = read_text(file);
  if (!is_utf8(text) || text.find('\0') != std::string::npos) {
    throw Error(ErrorCode::corrupt, "the file is not UTF-8 text. Save it as that")
        .in_file(file.name());
  }
  return with_replaced(with_replaced(without_byte_order_mark(text), "\r\n", "\n"), "\r", "\n");
}

void refuse_tokenizer(std::string_view what) {
  fail(ErrorCode::unsupported,
       "the tokenizer {}. llama.cpp has byte-level BPE as in GPT-2, SentencePiece BPE with byte "
       "fallback, BERT's WordPiece, and Unigram",
       what);
}

}  // namespace tensorkeep::tokenizers
