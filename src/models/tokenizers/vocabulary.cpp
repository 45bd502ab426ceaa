#include "models/tokenizers/vocabulary.hpp"

#include <algorithm>
#include <tuple>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::tokenizers {
namespace {

constexpr std::uint64_t max_tokens = 2'000'000;
/// Trying a token's merges takes time in proportion to the square of its size.
constexpr std::size_t max_merged_bytes = 4096;

/// Where the characters start, and the last one ends.
std::vector<std::size_t> character_edges(std::string_view text) {
  if (text.size() > max_merged_bytes) {
    fail(ErrorCode::limit_exceeded, "the tokenizer has a token of {} bytes, and the limit is {}",
         with_commas(text.size()), with_commas(max_merged_bytes));
  }
  std::vector<std::size_t> edges;
  edges.reserve(text.size() + 1);
  for (std::size_t at = 0; at < text.size(); ++at) {
    if ((text[at] & 0xC0) != 0x80) edges.push_back(at);
  }
  edges.push_back(text.size());
  return edges;
}

}  // namespace

Token& Vocabulary::at(std::uint64_t id) {
  if (id >= max_tokens)
    fail(ErrorCode::limit_exceeded, "the tokenizer has the id {}, and the limit is {}", id,
         with_commas(max_tokens));
  if (id >= tokens.size()) tokens.resize(id + 1);
  return tokens[id];
}

Token& Vocabulary::add(std::uint64_t id, std::string_view text, bool is_special) {
  Token& token = at(id);
  token.text = text;
  if (token.kind != TokenKind::unknown)
    token.kind = is_special ? TokenKind::control : TokenKind::user_defined;
  return token;
}

TokenIndex::TokenIndex(const std::vector<Token>& tokens) {
  ids_.reserve(tokens.size());
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    const std::string& text = tokens[id].text;
    if (!text.empty() && !ids_.insert_or_assign(text, id).second) repeated_ = text;
  }
}

std::optional<std::uint64_t> TokenIndex::find(std::string_view text) const {
  const auto found = ids_.find(text);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

void TokenIndex::check_unique() const {
  if (!repeated_.empty())
    fail(ErrorCode::unsupported, "the tokenizer has the token {} twice, which llama.cpp refuses",
         quote(repeated_));
}

std::string padding_text(std::uint64_t id) { return fmt::format("[PAD{}]", id); }

std::string with_replaced(std::string_view text, std::string_view old, std::string_view fresh) {
  std::string result;
  for (std::size_t at = 0; (at = text.find(old)) != std::string_view::npos;) {
    result.append(text.substr(0, at)).append(fresh);
    text.remove_prefix(at + old.size());
  }
  return result.append(text);
}

std::vector<std::string> merges_by_score(const std::vector<Token>& tokens) {
  struct Join {
    float score;
    std::size_t left_size;
    std::size_t id;
  };
  const TokenIndex index(tokens);
  std::vector<Join> joins;
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    if (tokens[id].kind != TokenKind::normal) continue;
    const std::string_view text = tokens[id].text;
    if (text.find(' ') != std::string_view::npos) continue;
    for (const std::size_t edge : character_edges(text)) {
      if (index.find(text.substr(0, edge)) && index.find(text.substr(edge)))
        joins.push_back({tokens[id].score, edge, id});
    }
  }
  // Of equal scores the leftmost pair is joined first, so a run of spaces grows from its left.
  std::ranges::sort(joins, [](const Join& one, const Join& other) {
    return std::tie(other.score, other.left_size, one.id) <
           std::tie(one.score, one.left_size, other.id);
  });
  std::vector<std::string> merges;
  merges.reserve(joins.size());
  for (const Join& join : joins)
    merges.emplace_back(tokens[join.id].text).insert(join.left_size, " ");
  return merges;
}

void score_by_merges(Vocabulary& vocabulary) {
  const TokenIndex index(vocabulary.tokens);
  for (Token& token : vocabulary.tokens) token.score = -1e9F;
  float score = 0;
  for (std::string joined : vocabulary.merges) {
    if (const auto id = index.find(joined.erase(gap_in(joined), 1)))
      vocabulary.tokens[*id].score = std::max(vocabulary.tokens[*id].score, score--);
  }
}

Ids unmergeable_tokens(const Vocabulary& vocabulary) {
  const std::size_t no_rank = vocabulary.merges.size();
  std::unordered_map<std::string_view, std::size_t> ranks(no_rank);
  for (std::size_t rank = 0; rank < no_rank; ++rank) ranks.emplace(vocabulary.merges[rank], rank);
  Ids unmergeable;
  std::string pair;
  std::vector<std::size_t> pending;
  for (std::size_t id = 0; id < vocabulary.tokens.size(); ++id) {
    if (vocabulary.tokens[id].kind != TokenKind::normal) continue;
    const std::string& text = vocabulary.tokens[id].text;
    std::vector<std::size_t> edges = character_edges(text);
    const auto rank_after = [&](std::size_t part) {
      pair.assign(text, edges[part], edges[part + 2] - edges[part]);
      const auto found = ranks.find(pair.insert(edges[part + 1] - edges[part], " "));
      return found == ranks.end() ? no_rank : found->second;
    };
    pending.clear();
    for (std::size_t part = 0; part + 2 < edges.size(); ++part) pending.push_back(rank_after(part));
    while (!pending.empty()) {
      const auto best = std::ranges::min_element(pending);
      if (*best == no_rank) break;
      const auto part = static_cast<std::size_t>(best - pending.begin());
      edges.erase(edges.begin() + (best - pending.begin()) + 1);
      pending.erase(best);
      if (part > 0) pending[part - 1] = rank_after(part - 1);
      if (part < pending.size()) pending[part] = rank_after(part);
    }
    if (!pending.empty()) unmergeable.push_back(id);
  }
  return unmergeable;
}

}  // namespace tensorkeep::tokenizers
