// Part of integer_microkernels.cpp: copies of a few pixels, in the form that a product reads.

// Calls `function(tag, first)` for vectors that cover `count` elements, and may overlap.
template <class Element, class Function>
HWY_INLINE void cover(int64_t count, const Function& function) {
  const auto with = [&](auto tag) HWY_ATTR {
    constexpr int64_t kCount = hn::MaxLanes(decltype(tag)());
    for (int64_t first = 0; first < count - kCount; first += kCount) function(tag, first);
    function(tag, count - kCount);
  };
  if (HWY_LIKELY(count >= kVectorBytes / int64_t{sizeof(Element)})) {
    with(hn::ScalableTag<Element>());
  } else if (count >= 16) {
    with(hn::CappedTag<Element, 16>());
  } else if (count >= 8) {
    with(hn::CappedTag<Element, 8>());
  } else {
    with(hn::CappedTag<Element, 1>());
  }
}

template <class Tag>
HWY_INLINE hn::Vec<Tag> load_bytes_as(Tag tag, const uint8_t* from) {
  if constexpr (sizeof(hn::TFromD<Tag>) == 1) {
    return hn::LoadU(tag, from);
  } else {
    return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<uint8_t, Tag>(), from));
  }
}

template <class Element>
HWY_FLATTEN void stage_row(ByteRow from, int64_t pixels, int64_t channels, Matrix<std::byte> to) {
  if (from.pitch == channels && to.pitch == channels * int64_t{sizeof(Element)}) {
    channels *= std::exchange(pixels, 1);
  }
  for (; pixels > 0; --pixels, from.data += from.pitch, to.data += to.pitch) {
    cover<Element>(channels, [&](auto tag, int64_t first) HWY_ATTR {
      hn::StoreU(load_bytes_as(tag, from.data + first), tag,
                 reinterpret_cast<Element*>(to.data) + first);
    });
  }
}
