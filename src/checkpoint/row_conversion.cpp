#include "checkpoint/row_conversion.h"

#include <cstring>

#include "base/parallel.h"
#include "math/half.h"

namespace keyrow::checkpoint {

float element_at(const std::byte* elements, std::size_t i, RowType dtype) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, elements + i * element_bytes(dtype), element_bytes(dtype));
  if (dtype == RowType::kFloat32) return math::Scalar::from_bits(bits);
  return dtype == RowType::kFloat16 ? math::Float16::widen<math::Scalar>(bits)
                                    : math::BFloat16::widen<math::Scalar>(bits);
}

void convert(const std::byte* from, RowType from_type, std::byte* to, RowType to_type,
             std::size_t count) {
  parallel_ranges(count, 1 << 16, [=](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      const float value = element_at(from, i, from_type);
      const std::uint32_t bits = to_type == RowType::kFloat32 ? math::Scalar::bits(value)
                                 : to_type == RowType::kFloat16
                                     ? math::Float16::nearest<math::Scalar>(value)
                                     : math::BFloat16::nearest<math::Scalar>(value);
      std::memcpy(to + i * element_bytes(to_type), &bits, element_bytes(to_type));
    }
  });
}

}  // namespace keyrow::checkpoint
