// The encoders' vectors, and the operations on which instruction sets would otherwise disagree.
// Highway includes this once for each instruction set.
#if defined(TENSORKEEP_BLOCKS_ARITHMETIC_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORKEEP_BLOCKS_ARITHMETIC_INL
#undef TENSORKEEP_BLOCKS_ARITHMETIC_INL
#else
#define TENSORKEEP_BLOCKS_ARITHMETIC_INL
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstddef>

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// The groups that are fitted together.
inline constexpr std::size_t batch = 16;
using Floats = hn::CappedTag<float, batch>;
using Vector = hn::Vec<Floats>;
inline constexpr std::size_t lanes = hn::MaxLanes(Floats());

HWY_INLINE Vector all(float value) { return hn::Set(Floats(), value); }

// These are fused wherever the CPU can fuse them. Highway's scalar target never does.
#if HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_SCALAR
HWY_INLINE Vector mul_add(Vector left, Vector right, Vector term) {
  return all(std::fma(hn::GetLane(left), hn::GetLane(right), hn::GetLane(term)));
}
HWY_INLINE Vector neg_mul_add(Vector left, Vector right, Vector term) {
  return mul_add(hn::Neg(left), right, term);
}
HWY_INLINE Vector mul_sub(Vector left, Vector right, Vector term) {
  return mul_add(left, right, hn::Neg(term));
}
#else
HWY_INLINE Vector mul_add(Vector left, Vector right, Vector term) {
  return hn::MulAdd(left, right, term);
}
HWY_INLINE Vector neg_mul_add(Vector left, Vector right, Vector term) {
  return hn::NegMulAdd(left, right, term);
}
HWY_INLINE Vector mul_sub(Vector left, Vector right, Vector term) {
  return hn::MulSub(left, right, term);
}
#endif

// Of two zeros these give the second, as x86 does. Arm's instructions go by the signs, which would
// give a group of zeros, as in a pruned weight, a scale of another sign.
#if HWY_ARCH_X86
HWY_INLINE Vector lesser(Vector first, Vector second) { return hn::Min(first, second); }
HWY_INLINE Vector greater(Vector first, Vector second) { return hn::Max(first, second); }
#else
HWY_INLINE Vector lesser(Vector first, Vector second) {
  return hn::IfThenElse(hn::Lt(first, second), first, second);
}
HWY_INLINE Vector greater(Vector first, Vector second) {
  return hn::IfThenElse(hn::Gt(first, second), first, second);
}
#endif

}  // namespace tensorkeep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
