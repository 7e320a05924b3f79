// Part of integer_microkernels.cpp: depthwise layers, and those with 4, 8 or 16 channels in a
// group.
//
// A depthwise lane multiplies one channel of several rows at once, which are interleaved as they
// are loaded. A grouped lane multiplies several channels of its group, and one shuffle of them
// serves all four vectors.

template <class Dot, bool kIsGrouped, int kTaps, int kStride>
struct MultiplyAlongRow {
  static constexpr int kRows = kIsGrouped ? 1 : std::min<int>(Dot::kDepth, kTaps == 3 ? 3 : 4);
  static constexpr int kPixels = kHas32Registers ? 4 : 2;
  static constexpr int kColumns = ((kPixels - 1) * kStride) + kTaps;
  static constexpr int64_t kTapBytes = 4 * kVectorBytes;
  using Block = Sums[kPixels][4];

  static constexpr DepthwiseFunction function() { return {kIsGrouped, kRows, kTaps, kStride, run}; }

  HWY_FLATTEN static void run(const DepthwiseRow& row) {
    if constexpr (kHas32Registers && kRows == 3) {
      if (row.taps.size() == 1 && row.requantization != nullptr) {
        for (int64_t channel = 0; channel < row.channels; channel += kVectorBytes)
          slide(row, channel);
        return;
      }
    }
    const int64_t steps = kIsGrouped ? row.group / Dot::kDepth : 1;
    const int64_t block_bytes = std::ssize(row.taps) * steps * kTaps * kTapBytes;
    const std::byte* filters = row.filters;
    for (int64_t channel = 0; channel < row.channels;
         channel += kVectorBytes, filters += block_bytes) {
      for (int64_t first = 0; first < row.pixels; first += kPixels) {
        Block sums;
        CONVSERVE_UNROLL for (auto& pixel : sums) {
          CONVSERVE_UNROLL for (int v = 0; v < 4; ++v) pixel[v] =
              hn::LoadU(kSumTag, row.start + channel + (v * kLanes));
        }
        const std::byte* next = filters;
        for (const DepthwiseRow::Taps& taps : row.taps) {
          for (int64_t step = 0; step < steps; ++step, next += kTaps * kTapBytes) {
            add_taps(row, taps, row.first_channel + channel, first * kStride, step, next, sums);
          }
        }
        row.requantization != nullptr ? store_as_bytes(row, sums, channel, first)
                                      : store_sums(row, sums, first);
      }
    }
  }

  // A block of a 3x3 layer keeps its weights in registers all along the row. Each column is
  // interleaved once, and goes into the sums of the pixels that read it.
  class Slider {
   public:
    HWY_INLINE Slider(const DepthwiseRow& row, int64_t channel)
        : how_(*row.requantization),
          start_(row.start + channel),
          multipliers_(how_.multipliers + channel),
          biases_(how_.biases + channel),
          channels_(row.channels - channel),
          to_{how_.output + channel, how_.pitch} {
      const std::byte* const filters = row.filters + (channel / kVectorBytes * 3 * kTapBytes);
      CONVSERVE_UNROLL for (int i = 0; i < 12; ++i) {
        weights_[i / 4][i % 4] = load_lanes(filters + (i * kVectorBytes));
      }
    }

    // `read(lanes)` gives the next column.
    template <class Read>
    HWY_INLINE void lead_in(const Read& read) {
      read(lanes_);
      add(0, oldest_);
      if constexpr (kStride == 1) {
        read(lanes_);
        add(1, oldest_);
        add(0, next_);
      }
    }

    template <class Read>
    HWY_INLINE void finish_a_pixel(const Read& read) {
      if constexpr (kStride == 2) {
        read(lanes_);
        add(1, oldest_);
      }
      read(lanes_);
      add(2, oldest_);
      Bytes packed[1];
      Requantizer(oldest_, multipliers_, biases_).pack(how_, packed);
      store_bytes(packed[0], kByteTag, to_.data, channels_);
      to_.data += to_.pitch;
      if constexpr (kStride == 1) {
        add(1, next_);
        CONVSERVE_UNROLL for (int v = 0; v < 4; ++v) oldest_[0][v] = next_[0][v];
      }
      add(0, kStride == 1 ? next_ : oldest_);
    }

   private:
    HWY_INLINE void add(int tap, Sums (&sums)[1][4]) const {
      CONVSERVE_UNROLL for (int v = 0; v < 4; ++v) {
        if (tap == 0) sums[0][v] = hn::LoadU(kSumTag, start_ + (v * kLanes));
        Dot::add(sums[0][v], lanes_[v], weights_[tap][v]);
      }
    }

    // A copy, since loads of its fields would hold up those of the vectors.
    const Requantization how_;
    const int32_t* start_;
    const float* multipliers_;
    const float* biases_;
    int64_t channels_;
    Matrix<uint8_t> to_;
    Sums weights_[3][4];
    Sums lanes_[4];
    Sums oldest_[1][4];
    Sums next_[1][4];
  };

  HWY_NOINLINE HWY_FLATTEN static void slide(const DepthwiseRow& row, int64_t channel) {
    const DepthwiseRow::Taps& taps = row.taps[0];
    const int64_t first = row.first_channel + channel;
    ByteRow rows[3];
    CONVSERVE_UNROLL for (int i = 0; i < 3; ++i)
        rows[i] = {taps.rows[i].data + first, taps.rows[i].pitch};
    const auto read_inside = [&](Sums(&lanes)[4]) HWY_ATTR {
      Bytes inputs[3];
      CONVSERVE_UNROLL for (int i = 0; i < 3; ++i) {
        inputs[i] = hn::LoadU(kByteTag, rows[i].data);
        rows[i].data += rows[i].pitch;
      }
      fill_lanes(inputs, inputs[0], lanes);
    };
    int64_t column = 0;
    const auto read_anywhere = [&](Sums(&lanes)[4]) HWY_ATTR {
      const bool is_inside = column >= taps.begin && column < taps.end;
      ++column;
      if (is_inside) return read_inside(lanes);
      const Bytes padding = hn::LoadU(kByteTag, row.padding + first);
      fill_lanes({padding, padding, padding}, padding, lanes);
    };
    Slider slider(row, channel);
    slider.lead_in(read_anywhere);
    const int64_t inside =
        column < taps.begin ? 0 : std::clamp<int64_t>((taps.end - column) / kStride, 0, row.pixels);
    for (int64_t left = inside; left > 0; --left) slider.finish_a_pixel(read_inside);
    column += inside * kStride;
    for (int64_t left = row.pixels - inside; left > 0; --left) slider.finish_a_pixel(read_anywhere);
  }

  HWY_INLINE static void add_taps(const DepthwiseRow& row, const DepthwiseRow::Taps& taps,
                                  int64_t channel, int64_t first_column, int64_t step,
                                  const std::byte* filters, Block& sums) {
    const uint8_t* places[kRows];
    CONVSERVE_UNROLL for (int i = 0; i < kRows; ++i) {
      places[i] = taps.rows[i].data + ((first_column - taps.begin) * taps.rows[i].pitch) + channel;
    }
    const uint64_t held = taps.end - taps.begin;
    const Bytes shuffle = kIsGrouped ? shuffle_for(row.group, step) : hn::Zero(kByteTag);
    CONVSERVE_UNROLL for (int column = 0; column < kColumns; ++column) {
      Bytes inputs[kRows];
      if (HWY_LIKELY(static_cast<uint64_t>(first_column + column - taps.begin) < held)) {
        CONVSERVE_UNROLL for (int i = 0; i < kRows; ++i) inputs[i] = hn::LoadU(kByteTag, places[i]);
      } else {
        CONVSERVE_UNROLL for (Bytes& input : inputs) input =
            hn::LoadU(kByteTag, row.padding + channel);
      }
      CONVSERVE_UNROLL for (int i = 0; i < kRows; ++i) places[i] += taps.rows[i].pitch;
      Sums lanes[4];
      fill_lanes(inputs, shuffle, lanes);
      // Weights that were kept from one column to the next would push the sums out of their
      // registers.
      if (!kIsGrouped || !kHas32Registers) asm volatile("" : "+r"(filters));
      CONVSERVE_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
        const int tap = column - (pixel * kStride);
        if (tap < 0 || tap >= kTaps) continue;
        CONVSERVE_UNROLL for (int v = 0; v < 4; ++v) {
          Dot::add(sums[pixel][v], lanes[v],
                   load_lanes(filters + (tap * kTapBytes) + (v * kVectorBytes)));
        }
      }
    }
  }

  // It gives each lane the next inputs of its group. An index with its top bit set gives zero.
  HWY_INLINE static Bytes shuffle_for(int64_t group, int64_t step) {
    constexpr int32_t kFirstInputs =
        Dot::kDepth == 4 ? 0x03020100 : static_cast<int32_t>(0x80018000);
    const Bytes starts =
        hn::And(hn::Iota(kByteTag, 0), hn::Set(kByteTag, static_cast<uint8_t>(16 - group)));
    const auto inputs = static_cast<int32_t>(kFirstInputs + (step * Dot::kDepth * 0x01010101));
    return hn::Add(starts, hn::BitCast(kByteTag, hn::Set(kSumTag, inputs)));
  }

  HWY_INLINE static void fill_lanes(const Bytes (&inputs)[kRows], Bytes shuffle, Sums (&lanes)[4]) {
    if constexpr (kIsGrouped) {
      CONVSERVE_UNROLL for (Sums& vector : lanes) vector =
          hn::BitCast(kSumTag, hn::TableLookupBytesOr0(inputs[0], shuffle));
    } else {
      const auto zip = [](auto tag, auto a, auto b, int half) HWY_ATTR {
        const auto x = hn::BitCast(tag, a);
        const auto y = hn::BitCast(tag, b);
        return half == 0 ? hn::InterleaveLower(tag, x, y) : hn::InterleaveUpper(tag, x, y);
      };
      CONVSERVE_UNROLL for (int v = 0; v < 4; ++v) {
        const Bytes pairs = zip(kByteTag, inputs[0], inputs[1], v / 2);
        if constexpr (Dot::kDepth == 2) {
          lanes[v] = hn::BitCast(kSumTag, zip(kByteTag, pairs, hn::Zero(kByteTag), v % 2));
        } else {
          lanes[v] = hn::BitCast(
              kSumTag,
              zip(kWordTag, pairs, zip(kByteTag, inputs[2], inputs[kRows - 1], v / 2), v % 2));
        }
      }
    }
  }

  HWY_INLINE static void store_as_bytes(const DepthwiseRow& row, const Block& sums, int64_t channel,
                                        int64_t first) {
    alignas(16) static constexpr std::array<uint8_t, 16> kTransposition = {
        0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const Requantization& how = *row.requantization;
    Bytes packed[kPixels];
    Requantizer(sums, how.multipliers + channel, how.biases + channel).pack(how, packed);
    const Matrix<uint8_t> to{how.output + (first * how.pitch) + channel, how.pitch};
    const int64_t pixels = row.pixels - first;
    const int64_t channels = row.channels - channel;
    CONVSERVE_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
      if (pixel >= pixels) break;
      const Bytes bytes =
          kIsGrouped
              ? hn::TableLookupBytes(packed[pixel], hn::LoadDup128(kByteTag, kTransposition.data()))
              : packed[pixel];
      store_bytes(bytes, kByteTag, to.data + (pixel * to.pitch), channels);
    }
  }

  // It may store up to three pixels too many.
  HWY_INLINE static void store_sums(const DepthwiseRow& row, const Block& sums, int64_t first) {
    int32_t* to = row.sums + (first * kVectorBytes);
    CONVSERVE_UNROLL for (const auto& pixel : sums) {
      if constexpr (kIsGrouped) {
        hn::StoreInterleaved4(pixel[0], pixel[1], pixel[2], pixel[3], kSumTag, to);
      } else {
        CONVSERVE_UNROLL for (int64_t v = 0; v < 4; ++v) {
          store_quarters(pixel[v], to + (4 * v), std::make_integer_sequence<int, kLanes / 4>{});
        }
      }
      to += kVectorBytes;
    }
  }

  template <int... kQuarter>
  HWY_INLINE static void store_quarters(Sums sums, int32_t* to,
                                        std::integer_sequence<int, kQuarter...> /*all*/) {
    (hn::StoreU(hn::ExtractBlock<kQuarter>(sums), hn::Full128<int32_t>(),
                to + (ptrdiff_t{16} * kQuarter)),
     ...);
  }
};

template <class Dot>
constexpr std::array kDepthwiseFunctions = {
    MultiplyAlongRow<Dot, false, 3, 1>::function(), MultiplyAlongRow<Dot, false, 3, 2>::function(),
    MultiplyAlongRow<Dot, false, 5, 1>::function(), MultiplyAlongRow<Dot, false, 5, 2>::function(),
    MultiplyAlongRow<Dot, false, 7, 1>::function(), MultiplyAlongRow<Dot, false, 1, 1>::function(),
    MultiplyAlongRow<Dot, true, 3, 1>::function(),  MultiplyAlongRow<Dot, true, 3, 2>::function(),
    MultiplyAlongRow<Dot, true, 1, 1>::function()};
