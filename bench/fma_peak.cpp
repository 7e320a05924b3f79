// Prints this machine's float32 multiply-adds per second on the given number of threads. It is
// built for the host alone.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>

namespace {

#ifdef __AVX512F__
constexpr int kLanes = 16;
#elifdef __AVX__
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

// Enough independent sums to hide the latency of any processor's multipliers.
constexpr int kSums = 12;
constexpr int kSteps = 1'000'000;

void multiply_and_add() {
  volatile float opaque = 0.5F;
  const Vector factor = Vector{} + opaque;
  Vector sums[kSums];
  for (Vector& sum : sums) sum = Vector{} + opaque;
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = (sum * factor) + factor;
  }
  for (const Vector& sum : sums) opaque = sum[0] + sum[kLanes - 1];
}

}  // namespace

int main(int count, char** arguments) {
  const int threads = count > 1 ? std::stoi(arguments[1]) : 1;
  double least = 1e9;
  for (int round = 0; round < 100; ++round) {
    const auto start = std::chrono::steady_clock::now();
#pragma omp parallel num_threads(threads)
    multiply_and_add();
    least = std::min(
        least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::printf("%g\n", static_cast<double>(threads) * kSteps * kSums * kLanes / least);
}
