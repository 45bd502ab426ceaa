#include "formats/ggml/preambles.hpp"

#include <array>
#include <initializer_list>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/containers/gguf.hpp"

namespace tensorkeep::ggml {
namespace {

constexpr std::uint32_t max_token_bytes = 4096;
constexpr std::uint32_t max_tokens = 2'000'000;

class Reader {
 public:
  Reader(Cursor& cursor, std::string_view program) : cursor_(cursor) {
    preamble.metadata["general.architecture"] = program;
  }

  std::uint32_t number(const std::string& key) {
    const auto value = cursor_.read<std::uint32_t>();
    preamble.metadata[key] = std::to_string(value);
    return value;
  }

  void numbers(std::initializer_list<const char*> keys) {
    for (const char* key : keys) number(key);
  }

  /// ggml's examples keep the generation in the thousands of the file's type.
  void file_type() { preamble.generation = number("ftype") / 1000; }

  void vocabulary(std::uint32_t count, bool has_scores) {
    expect(count <= max_tokens);
    std::vector<std::string> tokens;
    std::vector<float> scores;
    while (tokens.size() < count) {
      tokens.push_back(text());
      if (has_scores) scores.push_back(cursor_.read<float>());
    }
    preamble.metadata["tokenizer.ggml.tokens"] = gguf::Value::list(tokens).as_text();
    if (has_scores)
      preamble.metadata["tokenizer.ggml.scores"] = gguf::Value::list(scores).as_text();
  }

  std::string text() {
    const auto size = cursor_.read<std::uint32_t>();
    expect(size <= max_token_bytes);
    return std::string(cursor_.take(size));
  }

  void expect(bool holds) const {
    if (holds) return;
    fail(ErrorCode::corrupt,
         "its header is damaged before offset {}, or is none of those of llama.cpp, whisper.cpp, "
         "rwkv.cpp and ggml's GPT-2, GPT-J and GPT-NeoX. Get the model as GGUF",
         with_commas(cursor_.position()));
  }

  Preamble preamble;

 private:
  Cursor& cursor_;
};

Preamble llama(Cursor& cursor, bool has_scores) {
  Reader reader(cursor, "llama");
  const std::uint32_t tokens = reader.number("n_vocab");
  reader.numbers({"n_embd", "n_mult", "n_head", "n_layer", "n_rot", "ftype"});
  reader.vocabulary(tokens, has_scores);
  return std::move(reader.preamble);
}

Preamble first_llama(Cursor& cursor) { return llama(cursor, false); }

Preamble ggjt(Cursor& cursor) {
  const auto version = cursor.read<std::uint32_t>();
  if (version < 1 || version > 3)
    fail(ErrorCode::unsupported, "it is GGJT version {}, and only versions 1 to 3 can be read",
         version);
  Preamble preamble = llama(cursor, true);
  preamble.generation = version - 1;
  preamble.alignment = 32;
  return preamble;
}

Preamble ggmf(Cursor& cursor) {
  const auto version = cursor.read<std::uint32_t>();
  if (version == 1) return llama(cursor, true);
  if (version != 100 && version != 101) {
    fail(ErrorCode::unsupported,
         "it is GGMF version {}, and only version 1 and rwkv.cpp's 100 and 101 can be read",
         version);
  }
  Reader reader(cursor, "rwkv");
  reader.numbers({"n_vocab", "n_embed", "n_layer", "data_type"});
  reader.preamble.generation = version == 101 ? 2 : 0;
  reader.preamble.has_rwkv_types = true;
  return std::move(reader.preamble);
}

Preamble whisper(Cursor& cursor) {
  Reader reader(cursor, "whisper");
  reader.numbers({"n_vocab", "n_audio_ctx", "n_audio_state", "n_audio_head", "n_audio_layer",
                  "n_text_ctx", "n_text_state", "n_text_head", "n_text_layer"});
  const std::uint32_t mels = reader.number("n_mels");
  reader.file_type();
  const TensorType filters{DType::f32,
                           {cursor.read<std::uint32_t>(), cursor.read<std::uint32_t>()}};
  reader.expect(mels > 0 && filters.shape[0] == mels && filters.shape[1] <= 64 * kib);
  reader.preamble.mel_filters =
      stored_tensor(filters, cursor.source(), cursor.skip(filters.bytes()).offset);
  reader.vocabulary(cursor.read<std::uint32_t>(), false);
  return std::move(reader.preamble);
}

/// whisper.cpp's voice detector.
Preamble silero(Cursor& cursor) {
  Reader reader(cursor, "silero");
  const std::string type = reader.text();
  reader.expect(type.starts_with("silero"));
  reader.preamble.metadata["model_type"] = as_utf8(type);
  reader.numbers({"version.major", "version.minor", "version.patch", "n_window", "n_context"});
  const std::uint32_t layers = reader.number("n_encoder_layers");
  reader.expect(layers <= 1024);
  for (std::uint32_t layer = 0; layer < layers; ++layer) {
    for (const char* key : {"in_channels", "out_channels", "kernel_size"})
      reader.number(fmt::format("encoder.{}.{}", layer, key));
  }
  reader.numbers({"lstm_input_size", "lstm_hidden_size", "final_conv_in", "final_conv_out"});
  return std::move(reader.preamble);
}

Preamble example(Cursor& cursor, std::string_view program, std::initializer_list<const char*> more,
                 bool repeats_count) {
  Reader reader(cursor, program);
  const std::uint32_t tokens = reader.number("n_vocab");
  reader.numbers({"n_ctx", "n_embd", "n_head", "n_layer"});
  reader.numbers(more);
  reader.file_type();
  if (repeats_count) reader.expect(cursor.read<std::uint32_t>() == tokens);
  reader.vocabulary(tokens, false);
  return std::move(reader.preamble);
}

Preamble gpt2(Cursor& cursor) { return example(cursor, "gpt2", {}, true); }
Preamble gptj(Cursor& cursor) { return example(cursor, "gptj", {"n_rot"}, true); }
Preamble gptneox(Cursor& cursor) { return example(cursor, "gptneox", {"n_rot", "par_res"}, false); }

}  // namespace

std::span<const ReadPreamble> preambles_for(std::string_view start) {
  // Those that check the most come first.
  static constexpr auto unversioned =
      std::to_array<ReadPreamble>({silero, whisper, gpt2, gptj, first_llama, gptneox});
  static constexpr auto versioned = std::to_array<ReadPreamble>({ggmf, ggjt});
  if (start.starts_with("lmgg")) return unversioned;
  if (start.starts_with("fmgg")) return std::span(versioned).first(1);
  if (start.starts_with("tjgg")) return std::span(versioned).last(1);
  return {};
}

}  // namespace tensorkeep::ggml
