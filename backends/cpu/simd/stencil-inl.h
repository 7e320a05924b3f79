// Part of microkernels.cpp: pooling and interpolation.

struct Maximum {
  template <class Input>
  using Output = Input;

  template <class Tag>
  HWY_INLINE static auto start(Tag tag) {
    return hn::Set(tag, hwy::NegativeInfOrLowestValue<hn::TFromD<Tag>>());
  }

  template <class Tag, class Input>
  HWY_INLINE static auto take(Tag tag, hn::Vec<Tag> held, const Input* from, float /*weight*/,
                              float /*zero_point*/) {
    const auto x = hn::LoadU(tag, from);
    if constexpr (sizeof(Input) == 1) {
      return hn::Max(x, held);
    } else {
      // All bits set are a NaN too.
      return hn::Or(at_least(x, held), hn::VecFromMask(tag, hn::IsNaN(x)));
    }
  }
};

struct WeightedSum {
  template <class Input>
  using Output = float;

  template <class Tag>
  HWY_INLINE static auto start(Tag tag) {
    return hn::Zero(tag);
  }

  template <class Tag, class Input>
  HWY_INLINE static auto take(Tag tag, hn::Vec<Tag> held, const Input* from, float weight,
                              float zero_point) {
    if constexpr (sizeof(Input) == 1) {
      const auto bytes = hn::LoadU(hn::Rebind<uint8_t, Tag>(), from);
      const auto x = hn::ConvertTo(tag, hn::PromoteTo(hn::RebindToSigned<Tag>(), bytes));
      return hn::MulAdd(hn::Set(tag, weight), hn::Sub(x, hn::Set(tag, zero_point)), held);
    } else {
      return hn::MulAdd(hn::Set(tag, weight), hn::LoadU(tag, from), held);
    }
  }
};

// `kCount` neighbouring vectors of one pixel.
template <class Input, class Rule, int kCount, class Tag>
HWY_INLINE void combine_taps(Tag tag, const StencilRow& row, const StencilRow::Span& span,
                             int64_t channel, hn::TFromD<Tag>* pixel) {
  constexpr int64_t kStep = hn::MaxLanes(Tag());
  hn::Vec<Tag> held[kCount];
  CONVSERVE_UNROLL for (auto& value : held) value = Rule::start(tag);
  for (const StencilRow::Source& source : row.sources) {
    const Input* from =
        reinterpret_cast<const Input*>(row.input) + (source.offset + span.offset + channel);
    const float* weight = row.weights + span.first_weight;
    for (int64_t tap = span.count; tap > 0; --tap, from += row.tap_pitch) {
      const float factor = source.weight * *weight;
      weight += row.weight_step;
      CONVSERVE_UNROLL for (int i = 0; i < kCount; ++i) {
        held[i] = Rule::take(tag, held[i], from + (i * kStep), factor, row.zero_point);
      }
    }
  }
  CONVSERVE_UNROLL for (int i = 0; i < kCount; ++i) {
    hn::StoreU(held[i], tag, pixel + channel + (i * kStep));
  }
}

// The last group of vectors is moved back to overlap the one before it.
template <class Input, class Rule, int kCount, class Tag>
HWY_INLINE void combine_pixels(Tag tag, const StencilRow row) {
  constexpr int64_t kWidth = kCount * hn::MaxLanes(Tag());
  auto* pixel = reinterpret_cast<hn::TFromD<Tag>*>(row.output);
  for (const StencilRow::Span span : row.spans) {
    for (int64_t c = 0; c < row.channels; c += kWidth) {
      combine_taps<Input, Rule, kCount>(tag, row, span, std::min(c, row.channels - kWidth), pixel);
    }
    pixel += row.output_pitch;
  }
}

template <class Input, class Rule>
HWY_FLATTEN void apply_stencil(const StencilRow& row) {
  using Output = Rule::template Output<Input>;
  constexpr hn::ScalableTag<Output> kFull;
  constexpr int64_t kWidth = hn::MaxLanes(kFull);
  constexpr int64_t kNarrow = 16 / sizeof(Output);
  if (row.channels >= 4 * kWidth) {
    combine_pixels<Input, Rule, 4>(kFull, row);
  } else if (row.channels >= kWidth) {
    combine_pixels<Input, Rule, 1>(kFull, row);
  } else if (row.channels >= kNarrow) {
    combine_pixels<Input, Rule, 1>(hn::CappedTag<Output, kNarrow>(), row);
  } else {
    combine_pixels<Input, Rule, 1>(hn::CappedTag<Output, 1>(), row);
  }
}
