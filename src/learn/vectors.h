// What training and an export's scorer both do with a key's vector.
#pragma once

#include <cstddef>
#include <type_traits>

namespace keyrow::learn {

// The factor on a key's vector. That of a rare key could only learn its few labels by heart, and
// the MLP would come to rely on it. The count leaves out the row itself, so a unique key gets 0.
inline float trust_in_vector(float count) {
  constexpr float kHalfTrusted = 50;
  return count / (count + kHalfTrusted);
}

// Calls body(width) with a constant where that is a usual one, so that its loops are unrolled.
template <class Body>
void with_width(std::size_t width, const Body& body) {
  if (width == 4) return body(std::integral_constant<std::size_t, 4>{});
  if (width == 8) return body(std::integral_constant<std::size_t, 8>{});
  body(width);
}

}  // namespace keyrow::learn
