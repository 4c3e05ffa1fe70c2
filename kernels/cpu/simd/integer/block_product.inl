// Products with weights that are quantised in blocks.

using Words = hn::RebindToUnsigned<Floats>;
constexpr Words words;

// Asks for the weights that will be needed some time after these words.
template <Index Count>
HWY_INLINE void fetch_ahead(const std::uint32_t* codes) {
  constexpr Index words_ahead = 256;
  constexpr Index line = 16;
  TANDEM_UNROLLED
  for (Index i = 0; i < Count; i += line) __builtin_prefetch(codes + words_ahead + i);
}

// One block of a packed panel.
struct PackedBlock {
  PackedBlock(const BlockFormat& format, const std::byte* packed)
      : codes(reinterpret_cast<const std::uint32_t*>(packed + panel * (format.scale_bytes() + format.zero_bytes()))) {
    const std::byte* const zero_points = packed + panel * format.scale_bytes();
    for (int v = 0; v < tile_vectors; ++v) {
      const auto* const halves = reinterpret_cast<const std::uint16_t*>(packed) + v * lanes;
      scales[v] = format.scales == DType::float32   ? load(reinterpret_cast<const float*>(packed) + v * lanes)
                  : format.scales == DType::float16 ? load_widened<hwy::float16_t>(halves)
                                                    : load_widened<hwy::bfloat16_t>(halves);
      if (format.zeros == BlockFormat::Zeros::bytes) {
        const auto* const small = reinterpret_cast<const std::uint8_t*>(zero_points) + v * lanes;
        zeros[v] = hn::ConvertTo(floats, hn::PromoteTo(integers, hn::LoadU(hn::Rebind<std::uint8_t, Floats>(), small)));
      } else {
        zeros[v] = format.zeros == BlockFormat::Zeros::reals
                       ? load(reinterpret_cast<const float*>(zero_points) + v * lanes)
                       : all(format.zero);
      }
    }
  }

  Vector scales[tile_vectors];
  Vector zeros[tile_vectors];
  const std::uint32_t* codes;
};

// Calls visit(block, part, column) for each part of `depth` codes of each panel, with the block's codes moved on to it.
// Memory serves several long streams faster than one, so the panels are cut into runs, which take turns.
template <class Visit>
HWY_INLINE void for_each_part(const BlockFormat& format, const std::byte* packed, Index panels, Index depth,
                              const Visit& visit) {
  constexpr Index streams = 4;
  const Index block_bytes = format.block_bytes(panel);
  const Index run = (panels + streams - 1) / streams;
  const Index run_bytes = run * format.blocks * block_bytes;
  for (Index first = 0; first < run; ++first) {
    for (Index index = 0, part = 0; index < format.blocks; ++index, packed += block_bytes) {
      for (Index k = 0; k < format.block; k += depth, ++part) {
        const std::byte* from = packed;
        for (Index column = first * panel; column < panels * panel; column += run * panel, from += run_bytes) {
          PackedBlock block(format, from);
          block.codes += k * format.bits / 32 * panel;
          visit(block, part, column);
        }
      }
    }
  }
}

// How a code becomes a real, before its scale.
enum class Decoding {
  table,
  converted,
  masked,  // For whole zero points. One mask cuts a code out and gives it an exponent, so that it needs no conversion.
};

// Calls visit(place, v, weights) for the codes of one word of each column, less their zero points and not yet scaled.
template <int Bits, Decoding How, class Visit>
HWY_INLINE void for_each_code(const BlockFormat& format, const PackedBlock& block, Index word, const Visit& visit) {
  constexpr std::uint32_t mask = (1U << Bits) - 1;
  const hn::Vec<Words> packed[] = {hn::LoadU(words, block.codes + word * panel),
                                   hn::LoadU(words, block.codes + word * panel + lanes)};
  fetch_ahead<panel>(block.codes + word * panel);
  hn::Vec<Words> halves[tile_vectors][2];  // Of each word, with all bits set above them.
  TANDEM_UNROLLED
  for (int i = 0; i < 2 * tile_vectors && How == Decoding::masked; ++i) {
    halves[i / 2][i % 2] = hn::Or(hn::ShiftRightSame(packed[i / 2], i % 2 * 16), hn::Set(words, 0xffff0000));
    settle(halves[i / 2][i % 2]);
  }
  TANDEM_UNROLLED
  for (int i = 0; i < 32 / Bits * tile_vectors; ++i) {
    const int place = i / tile_vectors;
    const int v = i % tile_vectors;
    const int shift = BlockFormat::shift_of(Bits, place);
    if constexpr (How == Decoding::masked) {
      const auto power = static_cast<float>(1 << (23 - shift % 16));  // Makes the code's lowest bit worth 1.
      const auto sum =
          hn::And(halves[v][shift / 16], hn::Set(words, std::bit_cast<std::uint32_t>(power) | mask << shift % 16));
      visit(place, v, hn::Sub(hn::BitCast(floats, sum), hn::Add(all(power), block.zeros[v])));
    } else {
      const Sums code = hn::BitCast(integers, hn::And(hn::ShiftRightSame(packed[v], shift), hn::Set(words, mask)));
      visit(place, v,
            How == Decoding::table ? hn::GatherIndex(floats, format.values, code)
                                   : hn::Sub(hn::ConvertTo(floats, code), block.zeros[v]));
    }
  }
}

// Calls work<Bits, How>().
template <class Work>
HWY_INLINE void with_format(const BlockFormat& format, const Work& work) {
  using enum Decoding;
  if (format.bits == 2) return work.template operator()<2, converted>();
  if (format.bits == 16) return work.template operator()<16, converted>();
  const auto with_bits = [&]<int Bits>() HWY_ATTR {
    if (format.values != nullptr) return work.template operator()<Bits, table>();
    if (format.zeros == BlockFormat::Zeros::reals) return work.template operator()<Bits, converted>();
    work.template operator()<Bits, masked>();
  };
  format.bits == 4 ? with_bits.template operator()<4>() : with_bits.template operator()<8>();
}

// `first` is a multiple of the codes in a word, and up to so many rows after the last are written too.
HWY_FLATTEN void dequantize_panel(const BlockFormat& given, const std::byte* packed, Index first, Index depth,
                                  Index width, float* to) {
  const BlockFormat format = given;
  with_format(format, [&]<int Bits, Decoding How>() HWY_ATTR {
    constexpr Index run = 32 / Bits;
    for (Index k = first; k < first + depth;) {
      const PackedBlock block(format, packed + k / format.block * format.block_bytes(panel));
      for (Index word = k % format.block / run; word < format.block / run && k < first + depth;
           ++word, k += run, to += run * width) {
        // If a row has one vector, the next row takes the place of its second.
        for_each_code<Bits, How>(format, block, word, [&](int place, int v, Vector weights) HWY_ATTR {
          store(hn::Mul(weights, block.scales[v]), to + place * width + v * lanes);
        });
      }
    }
  });
}

template <int Bits, Decoding How, bool ScalesFirst>
HWY_NOINLINE HWY_FLATTEN void multiply_reals(const BlockFormat format, const std::byte* packed, Index panels,
                                             const float* row, float* totals) {
  constexpr Index run = 32 / Bits;
  std::fill_n(totals, panels * panel, 0);
  const auto add_block = [&](const PackedBlock& block, Index index, Index column) HWY_ATTR {
    Vector sums[2][tile_vectors];
    for (auto& chain : sums) chain[0] = chain[1] = all(0);
    const float* x = row + index * format.block;
    for (Index word = 0; word < format.block / run; ++word, x += run) {
      for_each_code<Bits, How>(format, block, word, [&](int place, int v, Vector weights) HWY_ATTR {
        if (ScalesFirst) weights = hn::Mul(weights, block.scales[v]);
        sums[place % 2][v] = hn::MulAdd(all(x[place]), weights, sums[place % 2][v]);
      });
    }
    for (int v = 0; v < tile_vectors; ++v) {
      float* const total = totals + column + v * lanes;
      store(hn::MulAdd(hn::Add(sums[0][v], sums[1][v]), ScalesFirst ? all(1) : block.scales[v], load(total)), total);
    }
  };
  for_each_part(format, packed, panels, format.block, add_block);
}

// Scaling a block's sum is faster than scaling its weights, but that sum may overflow where the result does not.
void multiply_by_real_row(const BlockFormat& format, const std::byte* packed, Index panels, const float* row,
                          float* sums) {
  with_format(format, [&]<int Bits, Decoding How>() HWY_ATTR {
    multiply_reals<Bits, How, false>(format, packed, panels, row, sums);
    auto is_finite = hn::IsFinite(load(sums));
    for (Index i = lanes; i < panels * panel; i += lanes) is_finite = hn::And(is_finite, hn::IsFinite(load(sums + i)));
    if (hn::AllTrue(floats, is_finite)) return;
    multiply_reals<Bits, How == Decoding::table ? How : Decoding::converted, true>(format, packed, panels, row, sums);
  });
}

// How codes are multiplied, so that no sum can saturate.
enum class Method {
  dots,        // Four bytes by four, into 32 bits.
  short_sums,  // Two bytes by two, into 16 bits, which hold a chunk's sum of codes of up to 4 bits.
  widened,     // Two 16-bit numbers by two, into 32 bits.
};

// The commonest weights have loops of their own.
bool is_plain(const BlockFormat& format) {
  return format.zeros == BlockFormat::Zeros::uniform && format.scales == DType::float32;
}

// `Count` neighbouring codes of a block, which are summed as integers. A step takes 32 bits of a row.
template <int Bits, int Count>
struct Chunk {
  static constexpr Method method = HWY_TARGET == HWY_AVX3_DL || HWY_TARGET == HWY_NEON_BF16 ? Method::dots
                                   : has_fast_short_sums && Bits <= 4                       ? Method::short_sums
                                                                                            : Method::widened;
  static constexpr bool is_wide = method == Method::widened;
  static constexpr int bits = Bits;
  static constexpr int depth = Count;
  static constexpr int steps = Count / (is_wide ? 2 : 4);
  static constexpr int packed_words = Count * Bits / 32 * panel;

  struct Row {
    std::conditional_t<is_wide, std::int16_t, std::int8_t> codes[Count];  // If wide, each four go 0, 2, 1, 3.
    float scale;
    float offset;  // Minus the codes' sum, times the scale, and times the weights' zero point if they are plain.
  };

  // One vector's columns, for one step.
  static HWY_INLINE hn::Vec<Words> weights(const std::uint32_t* codes, int step) {
    const int four = is_wide ? step / 2 : step;
    const int shift = four * Bits % 8 + (is_wide ? step % 2 * 8 : 0);
    const auto shifted = hn::ShiftRightSame(
        hn::BitCast(hn::RebindToUnsigned<Shorts>(), hn::LoadU(words, codes + four * Bits / 8 * panel)), shift);
    if (Bits == 8 && (!is_wide || shift == 8)) return hn::BitCast(words, shifted);
    return hn::And(hn::BitCast(words, shifted), hn::Set(words, ((1U << Bits) - 1) * (is_wide ? 0x10001 : 0x1010101)));
  }

  static HWY_INLINE void add(Sums& sum, hn::Vec<Words> weights, const Row& row, int step) {
    const auto x = repeated_step(row.codes + step * (Count / steps));
    if constexpr (method == Method::dots) {
      sum = hn::SumOfMulQuadAccumulate(integers, hn::BitCast(bytes, weights), hn::BitCast(signed_bytes, x),
                                       step == 0 ? hn::Zero(integers) : sum);
    } else if constexpr (method == Method::short_sums) {
      const auto pairs = hn::SatWidenMulPairwiseAdd(shorts, hn::BitCast(bytes, weights), hn::BitCast(signed_bytes, x));
      sum = hn::BitCast(integers, step == 0 ? pairs : hn::Add(hn::BitCast(shorts, sum), pairs));
    } else {
      const Sums pairs = hn::WidenMulPairwiseAdd(integers, hn::BitCast(shorts, weights), hn::BitCast(shorts, x));
      sum = step == 0 ? pairs : hn::Add(sum, pairs);
    }
    settle(sum);
  }

  static HWY_INLINE Vector total(Sums sum) {
    return hn::ConvertTo(floats, method == Method::short_sums ? total_of_pairs(hn::BitCast(shorts, sum)) : sum);
  }
};

// Returns work<Chunk>().
template <class Work>
HWY_INLINE auto with_chunk(const BlockFormat& format, const Work& work) {
  const auto with_bits = [&]<int Bits>() HWY_ATTR {
    return format.block == 16 ? work.template operator()<Chunk<Bits, 16>>()
                              : work.template operator()<Chunk<Bits, 32>>();
  };
  if (format.bits == 2) return work.template operator()<Chunk<2, 16>>();
  return format.bits == 4 ? with_bits.template operator()<4>() : with_bits.template operator()<8>();
}

Index rounded_row_bytes(const BlockFormat& format) {
  return with_chunk(
      format, [&]<class C>() { return format.blocks * format.block / C::depth * Index{sizeof(typename C::Row)}; });
}

// A block with NaN or infinity gets a scale that spoils its whole row. `at` loads from the block.
template <class C, class Load>
HWY_INLINE void round_block(const Load& at, Index block, float zero, typename C::Row*& to, Index rows) {
  Sums magnitudes = hn::Zero(integers);  // The bits of reals have their order, with NaN last.
  for (Index first = 0; first < block; first += C::depth) {
    for (Index i = 0; i < C::depth; i += lanes)
      magnitudes = hn::Max(magnitudes, hn::BitCast(integers, hn::Abs(at(first + i))));
  }
  const float largest = hn::GetLane(hn::BitCast(floats, hn::MaxOfLanes(integers, magnitudes)));
  const Vector factor = all(largest > 0x1p-120F ? 127 / largest : 0);
  const float scale = std::isfinite(largest) ? largest / 127 : NAN;
  const hn::Rebind<std::remove_extent_t<decltype(to->codes)>, Floats> narrow;
  for (Index first = 0; first < block; first += C::depth, to += rows) {
    Sums sum = hn::Zero(integers);
    for (Index i = 0; i < C::depth; i += lanes) {
      const Sums codes = hn::NearestInt(hn::Mul(at(first + i), factor));
      sum = hn::Add(sum, codes);
      hn::StoreU(hn::DemoteTo(narrow, C::is_wide ? hn::Per4LaneBlockShuffle<3, 1, 2, 0>(codes) : codes), narrow,
                 to->codes + i);
    }
    to->scale = scale;
    to->offset = -zero * static_cast<float>(hn::ReduceSum(integers, sum)) * scale;
  }
}

HWY_FLATTEN void round_row(const BlockFormat& format, const float* row, Index depth, const RoundedRows& rows,
                           Index index) {
  const Index block = format.block;
  const float zero = is_plain(format) ? format.zero : 1;
  with_chunk(format, [&]<class C>() HWY_ATTR {
    auto* to = reinterpret_cast<C::Row*>(rows.data) + index;
    for (; depth >= block; depth -= block, row += block)
      round_block<C>([&](Index i) HWY_ATTR { return load(row + i); }, block, zero, to, rows.count);
    if (depth > 0)
      round_block<C>([&](Index i) HWY_ATTR { return i < depth ? load(row + i, depth - i) : all(0); }, block, zero, to,
                     rows.count);
  });
}

// Adds one chunk's products to a panel's totals for some rows. weights(step, v) gives what Chunk::weights does.
template <class C, bool IsPlain, int Rows, class Weights>
HWY_INLINE void add_chunk_tile(const PackedBlock& block, const Weights& weights, const typename C::Row* rows,
                               float* totals, Index stride) {
  Sums sums[Rows][tile_vectors];
  TANDEM_UNROLLED
  for (int step = 0; step < C::steps; ++step) {
    const hn::Vec<Words> own[] = {weights(step, 0), weights(step, 1)};
    TANDEM_UNROLLED
    for (int i = 0; i < Rows * tile_vectors; ++i)
      C::add(sums[i / tile_vectors][i % tile_vectors], own[i % tile_vectors], rows[i / tile_vectors], step);
  }
  TANDEM_UNROLLED
  for (int r = 0; r < Rows; ++r, totals += stride) {
    const Vector scale = all(rows[r].scale);
    const Vector offset = all(rows[r].offset);
    TANDEM_UNROLLED
    for (int v = 0; v < tile_vectors; ++v) {
      const Vector sum = hn::MulAdd(C::total(sums[r][v]), scale, IsPlain ? offset : hn::Mul(offset, block.zeros[v]));
      store(hn::MulAdd(sum, block.scales[v], load(totals + v * lanes)), totals + v * lanes);
    }
  }
}

// Takes `Rows` rows at a time. Low tiles unpack the weights as they go, and whole ones share what is unpacked once.
template <class C, bool IsPlain, int Rows>
HWY_NOINLINE HWY_FLATTEN void multiply_chunks(BlockFormat format, const std::byte* packed, Index panels,
                                              const RoundedRows a, float* totals) {
  format.bits = C::bits;  // So that the compiler knows them.
  if (IsPlain) format.zeros = BlockFormat::Zeros::uniform;
  if (IsPlain) format.scales = DType::float32;
  const Index count = Rows == 1 ? 1 : a.count;
  const Index stride = panels * panel;
  std::fill_n(totals, count * stride, 0);
  for_each_part(format, packed, panels, C::depth, [&](const PackedBlock& block, Index chunk, Index column) HWY_ATTR {
    fetch_ahead<C::packed_words + panel>(block.codes);  // With the scales.
    const auto add_rows = [&](const auto& weights) HWY_ATTR {
      const auto* rows = reinterpret_cast<const C::Row*>(a.data) + chunk * count;
      const auto* const end = rows + count;
      float* to = totals + column;
      for (; end - rows >= Rows; rows += Rows, to += Rows * stride)
        add_chunk_tile<C, IsPlain, Rows>(block, weights, rows, to, stride);
      for (; Rows > 1 && rows != end; ++rows, to += stride)
        add_chunk_tile<C, IsPlain, 1>(block, weights, rows, to, stride);
    };
    const auto unpack = [&](int step, int v) HWY_ATTR { return C::weights(block.codes + v * lanes, step); };
    if constexpr (Rows < tile_rows) {
      add_rows(unpack);
    } else {
      hn::Vec<Words> unpacked[C::steps * tile_vectors];
      TANDEM_UNROLLED
      for (int i = 0; i < C::steps * tile_vectors; ++i) unpacked[i] = unpack(i / tile_vectors, i % tile_vectors);
      add_rows([&](int step, int v) HWY_ATTR {
        hn::Vec<Words>& own = unpacked[step * tile_vectors + v];
        // Where they do not all fit in registers, GCC would copy them about, and load each again for each row.
        if (HWY_REGISTERS < 32) asm volatile("" : "+m"(own));
        return own;
      });
    }
  });
}

template <class C, bool IsPlain>
auto chunk_product_for(Index rows) {
  if (rows == 1) return multiply_chunks<C, IsPlain, 1>;
  return rows < 2 * tile_rows ? multiply_chunks<C, IsPlain, 2> : multiply_chunks<C, IsPlain, tile_rows>;
}

void multiply_by_rounded_rows(const BlockFormat& format, const std::byte* packed, Index panels, const RoundedRows& rows,
                              float* sums) {
  const auto multiply = with_chunk(format, [&]<class C>() {
    return is_plain(format) ? chunk_product_for<C, true>(rows.count) : chunk_product_for<C, false>(rows.count);
  });
  multiply(format, packed, panels, rows, sums);
}
