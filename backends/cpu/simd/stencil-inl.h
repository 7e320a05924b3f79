// Part of microkernels.cpp: pooling and interpolation.

// `kCount` neighbouring vectors of one pixel.
template <bool kTakesMaximum, int kCount, class Tag>
HWY_INLINE void combine_taps(Tag tag, const StencilRow& row, const StencilRow::Span& span,
                             int64_t channel, float* pixel) {
  constexpr int64_t kStep = hn::MaxLanes(Tag());
  hn::Vec<Tag> held[kCount];
  CONVSERVE_UNROLL for (auto& value : held) {
    value = hn::Set(tag, kTakesMaximum ? -std::numeric_limits<float>::infinity() : 0);
  }
  for (const StencilRow::Source& source : row.sources) {
    const float* from = source.row + span.offset + channel;
    const float* weight = row.weights + span.first_weight;
    for (int64_t tap = span.count; tap > 0; --tap, from += row.tap_pitch) {
      const auto factor = hn::Set(tag, kTakesMaximum ? 0 : source.weight * *weight);
      weight += row.weight_step;
      CONVSERVE_UNROLL for (int i = 0; i < kCount; ++i) {
        const auto x = hn::LoadU(tag, from + (i * kStep));
        // All bits set are a NaN too.
        held[i] = kTakesMaximum ? hn::Or(at_least(x, held[i]), hn::VecFromMask(tag, hn::IsNaN(x)))
                                : hn::MulAdd(factor, x, held[i]);
      }
    }
  }
  CONVSERVE_UNROLL for (int i = 0; i < kCount; ++i) {
    hn::StoreU(held[i], tag, pixel + channel + (i * kStep));
  }
}

// The last group of vectors is moved back to overlap the one before it.
template <bool kTakesMaximum, int kCount, class Tag>
HWY_INLINE void combine_pixels(Tag tag, const StencilRow row) {
  constexpr int64_t kWidth = kCount * hn::MaxLanes(Tag());
  float* pixel = row.output;
  for (const StencilRow::Span span : row.spans) {
    for (int64_t c = 0; c < row.channels; c += kWidth) {
      combine_taps<kTakesMaximum, kCount>(tag, row, span, std::min(c, row.channels - kWidth),
                                          pixel);
    }
    pixel += row.output_pitch;
  }
}

template <bool kTakesMaximum>
HWY_FLATTEN void apply_stencil(const StencilRow& row) {
  if (row.channels >= 4 * kLanes) {
    combine_pixels<kTakesMaximum, 4>(kTag, row);
  } else if (row.channels >= kLanes) {
    combine_pixels<kTakesMaximum, 1>(kTag, row);
  } else if (row.channels >= 4) {
    combine_pixels<kTakesMaximum, 1>(hn::CappedTag<float, 4>(), row);
  } else {
    combine_pixels<kTakesMaximum, 1>(hn::CappedTag<float, 1>(), row);
  }
}
