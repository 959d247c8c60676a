// Vectors of floats. This is the only file that knows an instruction set.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define IWAE_INLINE inline __attribute__((always_inline))
#define IWAE_LAMBDA __attribute__((always_inline))
#if defined(__clang__)
#define IWAE_UNROLL _Pragma("unroll")
#else
#define IWAE_UNROLL _Pragma("GCC unroll 32")
#endif

namespace iwae {

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX2__)
constexpr int LANES = 8;
#elif defined(IWAE_LANES)  // lets tests run the portable form at another processor's width
constexpr int LANES = IWAE_LANES;
#else
constexpr int LANES = 4;
#endif

typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));

template <class V = Vec>
IWAE_INLINE V load(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

IWAE_INLINE void store(float* to, Vec value) {
  typedef Vec Unaligned __attribute__((aligned(4)));
  *reinterpret_cast<Unaligned*>(to) = value;
}

IWAE_INLINE Vec splat(float value) { return value - Vec{}; }
IWAE_INLINE Vec to_float(Ints value) { return __builtin_convertvector(value, Vec); }

// The build forbids implicit contraction, so a sum rounds alike in every tile shape and for any number of threads.
#if defined(__AVX512F__)
IWAE_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
IWAE_INLINE Vec sqrt(Vec a) { return _mm512_maskz_sqrt_ps(0xFFFF, a); }
#elif defined(__AVX2__)
IWAE_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
IWAE_INLINE Vec sqrt(Vec a) { return _mm256_sqrt_ps(a); }
#elif defined(__aarch64__) && !defined(IWAE_LANES)
IWAE_INLINE Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
IWAE_INLINE Vec sqrt(Vec a) { return vsqrtq_f32(a); }
#else
IWAE_INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
IWAE_INLINE Vec sqrt(Vec a) {
  for (int lane = 0; lane < LANES; ++lane) a[lane] = __builtin_sqrtf(a[lane]);
  return a;
}
#endif

// A build with IWAE_BF16 rounds the factors of every product to bfloat16, and keeps two in the place of one float.
#if defined(IWAE_BF16)
constexpr bool BF16 = true;
#else
constexpr bool BF16 = false;
#endif

IWAE_INLINE Bits nearest_bf16(Vec value) { return (Bits)value + 0x8000u; }  // in the upper half of each lane
IWAE_INLINE Vec upper_half(Bits pairs) { return (Vec)(pairs & 0xFFFF0000u); }
IWAE_INLINE Vec lower_half(Bits pairs) { return (Vec)(pairs << 16); }

IWAE_INLINE Vec paired(Vec first, Vec second) {
  return (Vec)(nearest_bf16(first) >> 16 | (Bits)upper_half(nearest_bf16(second)));
}

// Fills LANES / 2 cells, each with two neighbouring lanes.
IWAE_INLINE void store_bf16(float* to, Vec value) {
  typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));
  const Halves halves = __builtin_convertvector(nearest_bf16(value) >> 16, Halves);
  std::memcpy(to, &halves, sizeof halves);
}

// sum + the product of two cells, which in bfloat16 is that of both their halves. Any processor can emulate that.
IWAE_INLINE Vec add_product(Bits a, Bits b, Vec sum) {
  if constexpr (!BF16) return fma((Vec)a, (Vec)b, sum);
#if defined(__AVX512BF16__)
  return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#else
  return fma(lower_half(a), lower_half(b), fma(upper_half(a), upper_half(b), sum));
#endif
}

// Both pass a NaN in `value` on.
IWAE_INLINE Vec at_least(Vec value, Vec low) { return value < low ? low : value; }
IWAE_INLINE Vec at_most(Vec value, Vec high) { return high < value ? high : value; }

IWAE_INLINE Vec minus_abs(Vec value) { return (Vec)((Bits)value | 0x80000000u); }
IWAE_INLINE Vec only_where(Ints mask, Vec value) { return (Vec)((Ints)value & mask); }

IWAE_INLINE Ints lane_numbers() {
  Ints numbers{};
  IWAE_UNROLL for (int lane = 0; lane < LANES; ++lane) numbers[lane] = lane;
  return numbers;
}

IWAE_INLINE Ints first_lanes(int count) { return lane_numbers() < count; }

IWAE_INLINE float sum_lanes(Vec value) {
  float total = 0;
  IWAE_UNROLL for (int lane = 0; lane < LANES; lane += 2) total += value[lane] + value[lane + 1];
  return total;
}

// Exchanges the odd blocks of `a` with the even blocks of `b`.
template <int BLOCK, int... LANE>
IWAE_INLINE void exchange(Vec& a, Vec& b, std::integer_sequence<int, LANE...>) {
#if defined(__clang__)
  Vec even = __builtin_shufflevector(a, b, (LANE & BLOCK ? LANES + LANE - BLOCK : LANE)...);
  b = __builtin_shufflevector(a, b, (LANE & BLOCK ? LANES + LANE : LANE + BLOCK)...);
#else
  Vec even = __builtin_shuffle(a, b, Ints{(LANE & BLOCK ? LANES + LANE - BLOCK : LANE)...});
  b = __builtin_shuffle(a, b, Ints{(LANE & BLOCK ? LANES + LANE : LANE + BLOCK)...});
#endif
  a = even;
}

template <int BLOCK = LANES / 2>
IWAE_INLINE void transpose(Vec (&rows)[LANES]) {
  IWAE_UNROLL for (int row = 0; row < LANES; ++row) {
    if (!(row & BLOCK)) exchange<BLOCK>(rows[row], rows[row + BLOCK], std::make_integer_sequence<int, LANES>{});
  }
  if constexpr (BLOCK > 1) transpose<BLOCK / 2>(rows);
}

IWAE_INLINE void pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Adam's moments decay to denormals on pixels that are always off, and denormals are slow.
class FlushDenormals {
 public:
  FlushDenormals() : saved_(read()) { write(saved_ | FLAGS); }
  ~FlushDenormals() { write(saved_); }

 private:
  uint64_t saved_;
#if defined(__x86_64__)
  static constexpr uint64_t FLAGS = 0x8040;
  static uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(uint64_t flags) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(flags)); }
#elif defined(__aarch64__)
  static constexpr uint64_t FLAGS = 1 << 24;
  static uint64_t read() {
    uint64_t flags;
    asm volatile("mrs %0, fpcr" : "=r"(flags));
    return flags;
  }
  static void write(uint64_t flags) { asm volatile("msr fpcr, %0" : : "r"(flags)); }
#else
  static constexpr uint64_t FLAGS = 0;
  static uint64_t read() { return 0; }
  static void write(uint64_t) {}
#endif
};

}  // namespace iwae
