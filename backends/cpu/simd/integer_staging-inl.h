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

// Calls `function(tag, sources, target)` for each vector. A channel takes `kRows` elements.
template <class Element, int kRows, class Function>
HWY_INLINE void stage_with(const ByteRow* given, int64_t pixels, int64_t channels,
                           Matrix<std::byte> to, const Function& function) {
  std::array<ByteRow, kRows> rows;
  std::copy_n(given, kRows, rows.begin());
  const auto is_dense = [&](const ByteRow& row) { return row.pitch == channels; };
  if (to.pitch == channels * kRows * int64_t{sizeof(Element)} &&
      std::ranges::all_of(rows, is_dense)) {
    channels *= std::exchange(pixels, 1);
  }
  for (; pixels > 0; --pixels, to.data += to.pitch) {
    cover<Element>(channels, [&](auto tag, int64_t first) HWY_ATTR {
      const auto row = [&](int i) HWY_ATTR { return load_bytes_as(tag, rows[i].data + first); };
      function(tag, row, reinterpret_cast<Element*>(to.data) + (first * kRows));
    });
    CONVSERVE_UNROLL for (ByteRow& row : rows) row.data += row.pitch;
  }
}

template <class Element>
HWY_FLATTEN void stage_row(const ByteRow* rows, int64_t pixels, int64_t channels,
                           Matrix<std::byte> to) {
  stage_with<Element, 1>(rows, pixels, channels, to,
                         [](auto tag, const auto& row, Element* target)
                             HWY_ATTR { hn::StoreU(row(0), tag, target); });
}

template <class Element>
HWY_FLATTEN void interleave_rows(const ByteRow* rows, int64_t pixels, int64_t channels,
                                 Matrix<std::byte> to) {
  stage_with<Element, kLaneBytes / sizeof(Element)>(
      rows, pixels, channels, to, [](auto tag, const auto& row, Element* target) HWY_ATTR {
        if constexpr (sizeof(Element) == 1) {
          hn::StoreInterleaved4(row(0), row(1), row(2), row(3), tag, target);
        } else {
          hn::StoreInterleaved2(row(0), row(1), tag, target);
        }
      });
}
