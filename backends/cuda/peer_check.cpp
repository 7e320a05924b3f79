#include "backends/cuda/peer_check.h"

#include <algorithm>
#include <atomic>
#include <random>
#include <vector>

#include "base/error.h"
#include "graph/copy.h"

namespace convserve::cuda {
namespace {

constexpr int64_t kRows = 64;
constexpr int64_t kRowBytes = 4096;
constexpr int64_t kBytes = kRows * kRowBytes;

using Bytes = std::vector<std::byte>;

// Each differs from those before it, so that what an earlier copy left behind cannot pass.
Bytes new_pattern() {
  static std::atomic<unsigned> seed = 0;
  std::minstd_rand engine(++seed);
  Bytes bytes(kBytes);
  std::ranges::generate(bytes, [&] { return static_cast<std::byte>(engine() >> 8); });
  return bytes;
}

Buffer upload(Device& device, const Bytes& bytes) {
  Buffer buffer = device.memory().allocate(kBytes);
  device.stream().upload(buffer.get(), kBytes,
                         [&](std::byte* to) { std::ranges::copy(bytes, to); });
  synchronize({&device});
  return buffer;
}

bool copies_rightly(Device& copier, Device& from, Device& to, int64_t row_bytes) {
  const Bytes pattern = new_pattern();
  Bytes expected = new_pattern();
  const Buffer source = upload(from, pattern);
  const Buffer target = upload(to, expected);
  View rows = View::row_major({DType::UInt8, {kRows, kRowBytes}});
  rows.region[1] = {0, row_bytes};
  copy_elements(rows, pattern.data(), rows, expected.data());

  copier.stream().copy(rows, source.get(), rows, target.get());
  synchronize({&copier});
  bool is_right = false;
  to.stream().download(target.get(), kBytes, [&](const std::byte* found) {
    is_right = std::ranges::equal(expected, std::span(found, kBytes));
  });
  synchronize({&to});
  return is_right;
}

}  // namespace

std::optional<std::string> check_peer_copies(Device& first, Device& second) {
  for (const auto& [from, to] : {std::pair{&first, &second}, std::pair{&second, &first}}) {
    const std::string copy = text("a copy from {} to {}", from->name(), to->name());
    try {
      for (Device* copier : {from, to}) {
        for (const int64_t row_bytes : {kRowBytes, kRowBytes / 3}) {
          if (!copies_rightly(*copier, *from, *to, row_bytes)) return copy + " corrupted its data";
        }
      }
    } catch (const Error& error) {
      return text("{} failed ({})", copy, error.what());
    }
  }
  return std::nullopt;
}

}  // namespace convserve::cuda
