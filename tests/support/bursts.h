#pragma once

#include <algorithm>
#include <random>
#include <stdexcept>

namespace convserve::test {

// Takes tasks from the streams in a random order, and in bursts of any length, so that one stream
// often gets as far ahead as it can. `try_one(stream)` is false if that stream must wait.
template <class Streams, class TryOne, class IsDone>
void run_in_bursts(Streams& streams, std::mt19937& engine, const TryOne& try_one,
                   const IsDone& is_done) {
  while (!is_done()) {
    std::ranges::shuffle(streams, engine);
    const auto mover = std::ranges::find_if(streams, try_one);
    if (mover == streams.end()) throw std::logic_error("the streams wait for one another");
    for (int burst = (1 << (engine() % 8)) - 1; burst > 0 && !is_done() && try_one(*mover);)
      --burst;
  }
}

}  // namespace convserve::test
