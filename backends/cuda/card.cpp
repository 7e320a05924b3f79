#include "backends/cuda/card.h"

#include <utility>

#include "base/error.h"

namespace convserve::cuda {
namespace {

constexpr std::pair kTuring{7, 5};
constexpr int kAmpere = 8;
constexpr int kHopper = 9;

}  // namespace

bool Card::has(Precision precision) const {
  return major >= kAmpere || precision == Precision::Fp32 || precision == Precision::Fp16;
}

void Card::require(Precision precision) const {
  if (std::pair{major, minor} < kTuring) {
    fail(Code::Unavailable, "the {} has compute capability {}.{}, but 7.5 is needed", name, major,
         minor);
  }
  if (has(precision)) return;
  fail(Code::Unavailable,
       "the {} has compute capability {}.{}, but {} needs 8.0; use --precision fp32 or fp16", name,
       major, minor, precision == Precision::Tf32 ? "tf32" : "bf16");
}

int64_t Card::cublas_workspace_bytes() const { return int64_t{major >= kHopper ? 32 : 4} << 20; }

}  // namespace convserve::cuda
