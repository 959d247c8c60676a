// The random streams of base/streams.py: each number is a hash of a key and a column.
#pragma once

#include "functions.h"

namespace iwae {

IWAE_INLINE uint64_t child(uint64_t key, uint64_t index) {
  uint64_t z = key + (index + 1) * 0x9E3779B97F4A7C15u;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9u;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBu;
  return z ^ (z >> 31);
}

IWAE_INLINE Bits mix(Bits z) {
  z = (z ^ (z >> 16)) * 0x7FEB352Du;
  z = (z ^ (z >> 15)) * 0x846CA68Bu;
  return z ^ (z >> 16);
}

IWAE_INLINE Bits random_bits(uint64_t key, Ints columns) {
  return mix(mix(static_cast<uint32_t>(key) + (Bits)columns * 0x9E3779B9u) ^ static_cast<uint32_t>(key >> 32));
}

IWAE_INLINE Vec uniform(uint64_t key, Ints columns) {
  return to_float((Ints)(random_bits(key, columns) >> 8)) * 0x1p-24f;
}

IWAE_INLINE Vec normal(uint64_t key, Ints columns) {
  Bits first = random_bits(key, columns), second = mix(first + static_cast<uint32_t>(key));
  Vec radius = sqrt(-2 * log((to_float((Ints)(first >> 1)) + 0.5f) * 0x1p-31f));
  return radius * cos_pi((to_float((Ints)(second >> 8)) + 0.5f) * 0x1p-24f);
}

}  // namespace iwae
