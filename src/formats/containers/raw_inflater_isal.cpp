#include <isa-l/igzip_lib.h>

#include "formats/containers/raw_inflater.hpp"

namespace tensorkeep {

struct RawInflater::State : inflate_state {};

RawInflater::RawInflater() : state_(std::make_unique<State>()) { isal_inflate_init(state_.get()); }

RawInflater::~RawInflater() = default;

void RawInflater::reset() { isal_inflate_reset(state_.get()); }

std::optional<RawInflater::Step> RawInflater::step(std::string_view& in, std::span<std::byte> out) {
  state_->next_in = reinterpret_cast<std::uint8_t*>(const_cast<char*>(in.data()));
  state_->avail_in = static_cast<std::uint32_t>(in.size());
  state_->next_out = reinterpret_cast<std::uint8_t*>(out.data());
  state_->avail_out = static_cast<std::uint32_t>(out.size());
  if (isal_inflate(state_.get()) != ISAL_DECOMP_OK) return std::nullopt;
  in.remove_prefix(in.size() - state_->avail_in);
  Step done{out.size() - state_->avail_out, state_->block_state == ISAL_BLOCK_FINISH};
  if (!done.is_last) return done;
  // Up to 8 bytes that follow the data have gone into the buffer of bits.
  std::uint64_t bits = state_->read_in >> (state_->read_in_length % 8);
  for (int left = state_->read_in_length / 8; left > 0; --left, bits >>= 8U)
    done.overrun += static_cast<char>(bits & 0xFFU);
  return done;
}

}  // namespace tensorkeep
