// Prints the most multiply-adds that this processor does in a millisecond: independent products that stay in registers.
// Usage: limit THREADS
#include <cstdio>
#include <cstdlib>

#include "common/team.h"

using namespace iwae;

int main(int, char** arguments) {
  constexpr int SUMS = LANES == 16 ? 24 : 12, ROUNDS = 2'000'000;
  const int threads = std::atoi(arguments[1]);
  double fastest = 1e9;
  for (int trial = 0; trial < 20; ++trial) {
    const auto started = std::chrono::steady_clock::now();
    run_team(threads, [](Worker&) {
      volatile float unknown = 0.5f;
      const Bits factor = (Bits)splat(unknown);
      Vec sums[SUMS];
      for (Vec& sum : sums) sum = splat(unknown);
      for (int round = 0; round < ROUNDS; ++round) {
        IWAE_UNROLL for (int index = 0; index < SUMS; ++index) sums[index] = add_product(factor, factor, sums[index]);
      }
      for (Vec sum : sums) unknown = sum_lanes(sum);
    });
    const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - started;
    fastest = std::min(fastest, taken.count());
  }
  std::printf("%f\n", double(threads) * ROUNDS * SUMS * LANES * (BF16 ? 2 : 1) / fastest);
}
