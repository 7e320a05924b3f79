// Part of integer_microkernels.cpp: functions of one byte, as tables.

// A shuffle finds one of sixteen bytes, and gives zero for an index whose top bit is set.
struct ShuffledTable {
  HWY_INLINE Bytes operator()(Bytes rest) const {
    Bytes found = hn::Zero(kByteTag);
    CONVSERVE_UNROLL for (int64_t first = 0; first < 256; first += 16) {
      const Bytes index = hn::SaturatedAdd(rest, hn::Set(kByteTag, 128 - 16));
      found =
          hn::Or(found, hn::TableLookupBytesOr0(hn::LoadDup128(kByteTag, table + first), index));
      rest = hn::Sub(rest, hn::Set(kByteTag, 16));
    }
    return found;
  }

  const uint8_t* table;
};

#if CONVSERVE_HAS_AVX && HWY_TARGET != HWY_AVX2
// VBMI finds one of 128.
struct PermutedTable {
  HWY_INLINE Bytes operator()(Bytes index) const {
    const auto half = [&](const uint8_t* entries) HWY_ATTR {
      Bytes found = hn::LoadU(kByteTag, entries);
      asm("vpermt2b %2, %1, %0"
          : "+v"(found.raw)
          : "v"(index.raw), "vm"(hn::LoadU(kByteTag, entries + kVectorBytes).raw));
      return found;
    };
    return hn::IfThenElse(hn::Lt(index, hn::Set(kByteTag, 128)), half(table), half(table + 128));
  }

  const uint8_t* table;
};
#endif

template <class Table>
HWY_FLATTEN void look_up(const uint8_t* entries, ByteRow from, Matrix<uint8_t> to,
                         const Patch& given) {
  const Patch patch = given;
  const Table table{entries};
  for (const int64_t pixel : std::span(patch.pixels, patch.pixel_count)) {
    if (pixel < 0) continue;
    const uint8_t* const source = from.data + (pixel * from.pitch) + patch.channel;
    uint8_t* const target = to.data + (pixel * to.pitch) + patch.channel;
    int64_t i = 0;
    for (; CONVSERVE_HAS_AVX && i + kVectorBytes <= patch.channels; i += kVectorBytes) {
      hn::StoreU(table(hn::LoadU(kByteTag, source + i)), kByteTag, target + i);
    }
    if (const int64_t rest = patch.channels - i; CONVSERVE_HAS_AVX && rest >= 16) {
      hn::StoreN(table(hn::LoadN(kByteTag, source + i, rest)), kByteTag, target + i, rest);
      continue;
    }
    for (; i < patch.channels; ++i) target[i] = entries[source[i]];
  }
}
