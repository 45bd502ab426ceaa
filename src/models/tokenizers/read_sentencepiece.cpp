#include "core/io/read_text.hpp"
#include "formats/containers/protobuf.hpp"
#include "models/tokenizers/readers.hpp"

namespace tensorkeep::tokenizers {
namespace {

// The numbers of the fields, in sentencepiece_model.proto.
namespace proto {
constexpr std::uint32_t pieces = 1, trainer = 2, normalizer = 3, denormalizer = 5;
constexpr std::uint32_t text = 1, score = 2, type = 3;
constexpr std::uint32_t model_type = 3, spaces_as_suffix = 24, byte_fallback = 35;
constexpr std::uint32_t charsmap = 2, dummy_prefix = 3, removes_spaces = 4, escapes_spaces = 5;
constexpr std::uint64_t unigram = 1, bpe = 2;
}  // namespace proto

}  // namespace

Vocabulary read_sentencepiece(const Source& file, std::vector<Skipped>& skipped) {
  const Message model(memory_source(Bytes::of(read_text(file))));
  const Message trainer = model.message(proto::trainer);
  const Message normalizer = model.message(proto::normalizer);
  const std::uint64_t type = trainer.integer(proto::model_type, proto::unigram);
  const bool has_bytes = trainer.integer(proto::byte_fallback) != 0;
  if (!model.has(proto::pieces)) refuse_tokenizer("has no pieces");
  if (type != proto::unigram && type != proto::bpe)
    refuse_tokenizer("is a SentencePiece model of whole words or single characters");
  if (type == proto::bpe && !has_bytes) refuse_tokenizer("has no byte fallback");
  if (trainer.integer(proto::spaces_as_suffix) != 0 ||
      normalizer.integer(proto::escapes_spaces, 1) == 0)
    refuse_tokenizer("does not mark spaces at the start of words");

  Vocabulary out{
      .algorithm = type == proto::bpe ? Algorithm::sentencepiece : Algorithm::unigram,
      .prefix = normalizer.integer(proto::dummy_prefix, 1) != 0 ? Prefix::every : Prefix::none,
      .merges_spaces = normalizer.integer(proto::removes_spaces, 1) != 0,
      .character_map = normalizer.text(proto::charsmap)};
  const auto remark = [&](const char* reason) { skipped.push_back({file_name_of(file), reason}); };
  if (type == proto::bpe && (out.merges_spaces || !out.character_map.empty()))
    remark("llama.cpp does not normalize text or spaces as this model does");
  if (type == proto::unigram && has_bytes)
    remark("llama.cpp gives the unknown token where this model falls back to bytes");
  if (!model.message(proto::denormalizer).text(proto::charsmap).empty())
    remark("llama.cpp does not apply this model's rules to decoded text");
  model.for_each(proto::pieces, [&](const Message& piece) {
    const std::uint64_t kind = piece.integer(proto::type, 1);
    if (kind < 1 || kind > 6) refuse_tokenizer("has a token of an unknown type");
    out.at(out.tokens.size()) = {.text = piece.text(proto::text),
                                 .kind = static_cast<TokenKind>(kind),
                                 .score = piece.real(proto::score)};
  });
  return out;
}

}  // namespace tensorkeep::tokenizers
