// Part of integer_microkernels.cpp: the register blocks of products of whole numbers.

template <class Dot, int kVectors, int kRows>
struct MultiplyIntegers {
  static constexpr int kMostRows = kVectors <= (kHas32Registers ? 3 : 1) ? 8 : 6;
  static constexpr int64_t kStepBytes = kVectors * kVectorBytes;
  using Block = Sums[kRows][kVectors];

  HWY_FLATTEN static void run(IntegerProduct& product) {
    product.requantization != nullptr ? give_bytes(product) : give_sums(product);
  }

  HWY_NOINLINE HWY_FLATTEN static void give_bytes(IntegerProduct& product) {
    const Requantization& how = *product.requantization;
    uintptr_t ahead = product.prefetch.next;
    for (int64_t first = 0; first < product.pixel_count; first += kRows) {
      const int64_t* const outputs = product.outputs + first;
      Block sums;
      CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
        fetch_for_writing(how.output + (outputs[row] * how.pitch));
        if (how.residual != nullptr)
          __builtin_prefetch(how.residual + (outputs[row] * how.residual_pitch));
        CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) sums[row][v] =
            hn::LoadU(kSumTag, product.start + (v * kLanes));
      }
      add_segments(product, product.pixels + first, product.offset, product.filters, ahead, sums);
      Requantizer(sums, how.multipliers, how.biases).finish(how, outputs, product.channels);
    }
    product.prefetch.next = ahead;
  }

  HWY_NOINLINE HWY_FLATTEN static void give_sums(IntegerProduct& given) {
    const IntegerProduct product = given;
    uintptr_t ahead = product.prefetch.next;
    for (int64_t i = 0; i < product.products; ++i) {
      const std::byte* const filters = product.filters + (i * product.filters_step);
      const int64_t offset = product.offset + (i * product.offset_step);
      int32_t* to = product.sums + (i * product.sums_step);
      for (int64_t first = 0; first < product.pixel_count; first += kRows) {
        Block sums;
        const bool continues = product.start == nullptr;
        for_each_sum(sums, continues ? to : product.start, continues ? product.sums_pitch : 0,
                     [](Sums& sum, const int32_t* from)
                         HWY_ATTR { sum = hn::LoadU(kSumTag, from); });
        add_segments(product, product.pixels + first, offset, filters, ahead, sums);
        for_each_sum(sums, to, product.sums_pitch,
                     [](Sums& sum, int32_t* place) HWY_ATTR { hn::StoreU(sum, kSumTag, place); });
        to += kRows * product.sums_pitch;
      }
    }
    given.prefetch.next = ahead;
  }

  template <class Sum, class Function>
  HWY_INLINE static void for_each_sum(Block& sums, Sum* place, int64_t pitch,
                                      const Function& function) {
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row, place += pitch) {
      // Keeps the compiler from working out each vector's address by itself.
      asm("" : "+r"(place));
      CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v)
          function(sums[row][v], place + (v * kLanes));
    }
  }

  HWY_INLINE static void add_segments(const IntegerProduct& product, const std::byte* const* pixels,
                                      int64_t offset, const std::byte* all_filters,
                                      uintptr_t& ahead, Block& sums) {
    const std::byte* inputs[kRows];
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) inputs[row] = pixels[row] + offset;
    for (const IntegerProduct::Segment& segment : product.segments) {
      int64_t at = segment.first_input;
      const std::byte* filters = all_filters + (segment.first_step * kStepBytes);
      const int64_t end = at + (product.steps * kLaneBytes);
      if constexpr (HasShortSums<Dot>) {
        constexpr int64_t kBytes = kShortSumSteps * kLaneBytes;
        for (; at + kBytes <= end; at += kBytes, filters += (1 + kShortSumSteps) * kStepBytes) {
          fetch_for_later(ahead);
          fetch_for_later(ahead + product.prefetch.step);
          ahead += 2 * product.prefetch.step;
          add_short_sum(inputs, at, filters, sums);
        }
      }
      if (product.steps % 2 != 0) {
        add_step(inputs, at, filters, sums);
        at += kLaneBytes;
        filters += kStepBytes;
      }
      for (; at != end; at += 2 * kLaneBytes, filters += 2 * kStepBytes) {
        fetch_for_later(ahead);
        ahead += product.prefetch.step;
        add_step(inputs, at, filters, sums);
        add_step(inputs, at + kLaneBytes, filters + kStepBytes, sums);
      }
    }
  }

  // The words take the registers of the sums, which wait in memory.
  HWY_INLINE static void add_short_sum(const std::byte* const (&inputs)[kRows], int64_t at,
                                       const std::byte* lead, Block& sums) {
    if (HWY_UNLIKELY(*lead == kNoShortSum)) {
      CONVSERVE_UNROLL for (int64_t step = 0; step < kShortSumSteps; ++step)
          add_step(inputs, at + (step * kLaneBytes), lead + ((1 + step) * kStepBytes), sums);
      return;
    }
    Block earlier;
    CONVSERVE_UNROLL for (int64_t step = 0; step < kShortSumSteps; ++step) {
      Sums weights[kVectors];
      CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] =
          load_lanes(lead + ((1 + step) * kStepBytes) + (v * kVectorBytes));
      CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
        const Sums shared = splat_lane(inputs[row] + at + (step * kLaneBytes));
        CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
          if (step == 0) {
            earlier[row][v] = sums[row][v];
            Dot::start_short(sums[row][v], shared, weights[v]);
          } else {
            Dot::add_short(sums[row][v], shared, weights[v]);
          }
        }
      }
    }
    static constexpr std::array<int16_t, 2> kOnes = {1, 1};
    const std::byte* ones = reinterpret_cast<const std::byte*>(kOnes.data());
    // Loads them here, where there is a register to spare.
    asm volatile("" : "+r"(ones));
    CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Sums offsets = load_lanes(lead + (v * kVectorBytes));
      CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row)
          Dot::widen_short(sums[row][v], offsets, splat_lane(ones), earlier[row][v]);
    }
  }

  HWY_INLINE static void add_step(const std::byte* const (&inputs)[kRows], int64_t at,
                                  const std::byte* filters, Block& sums) {
    constexpr bool kLacksARegister =
        !kHas32Registers && kRows * kVectors > 11 && requires { &Dot::add_from_memory; };
    Sums weights[kVectors];
    CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
      weights[v] = load_lanes(filters + (v * kVectorBytes));
    }
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      const Sums shared = splat_lane(inputs[row] + at);
      CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
        if constexpr (kLacksARegister) {
          if (v > 0) {
            Dot::add_from_memory(sums[row][v], shared, filters + (v * kVectorBytes));
            continue;
          }
        }
        Dot::add(sums[row][v], shared, weights[v]);
      }
    }
  }
};

template <class Dot>
struct Products {
  template <int kVectors, int kRows>
  using Dense = MultiplyIntegers<Dot, kVectors, kRows>;
};
