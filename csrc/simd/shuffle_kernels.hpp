// Kernels built on byte shuffles.
#pragma once

#include "simd/vector.hpp"

namespace edgeface {
namespace {

// Each group of 16 lanes has one ColumnTaps. A row's last vector overwrites the start of the next row, so columns are
// processed right to left.
void resample_bilinear(const ColumnTaps* taps, int width, const RowTap* rows, int height, u8* output) {
  constexpr int kGroups = kLanes / 16, kColumns = 8 * kGroups, kStrip = 8;
  for (int strip = 0; strip < height; strip += kStrip)
    for (int x = (width - 1) / kColumns * kColumns; x >= 0; x -= kColumns) {
      const u8* source[kLanes];
      const auto gather = [&](auto get_address) {
        for (int group = 0; group < kGroups; ++group) source[16 * group] = get_address(group);
        return load_lanes(source, 0);
      };
      const auto tap = [&](int group) -> const ColumnTaps& { return taps[min(x / 8 + group, (width - 1) / 8)]; };
      const Bytes pairs = gather([&](int group) { return tap(group).pairs; });
      const Words right = Words(gather([&](int group) { return reinterpret_cast<const u8*>(tap(group).weights); }));
      const Bytes weights = Bytes(right << 8 | (16 - right));
      int offsets[kGroups];
      for (int group = 0; group < kGroups; ++group) offsets[group] = tap(group).offset;
      const auto interpolate_columns = [&](const u8* row) {
        return multiply_add_pairs(shuffle(gather([&](int group) { return row + offsets[group]; }), pairs), weights);
      };
      for (int y = strip; y < min(strip + kStrip, height); ++y) {
        const Words top = interpolate_columns(rows[y].top), bottom = interpolate_columns(rows[y].bottom);
        store_high_bytes(output + y * width + x, (top << 4) + (bottom - top) * rows[y].weight + 128);
      }
    }
}

// Scores of one vector of windows. Splitting them into even and odd lanes widens the leaves without a shuffle.
struct Scores {
  Words even, odd;
  std::int16_t operator[](int lane) const { return std::int16_t(lane & 1 ? odd[lane / 2] : even[lane / 2]); }
};

// Returns the leaf of each lane's window. `offsets` times kScale locate the two features of each split in `base`.
template <int kScale>
inline Bytes evaluate_fern(const Fern& fern, const std::uint32_t* offsets, const u8* base) {
  const auto get_difference = [&](int level) {
    const Bytes a = load(base + std::size_t(offsets[2 * level]) * kScale);
    const Bytes b = load(base + std::size_t(offsets[2 * level + 1]) * kScale);
    return SignedBytes(a - b + Bytes(Quads{} + fern.bias[level]));
  };
  const auto get_limit = [&](int level) { return SignedBytes(Quads{} + fern.limit[level]); };
  const auto compute_index = [&](int first_level) {
    Bytes index{};
#pragma GCC unroll 6
    for (int level = first_level; level < kFernDepth; ++level)
      index = push_bit(index, get_difference(level), get_limit(level));
    return index;
  };
#if defined(__SSE4_1__) && EDGEFACE_LANES < 64
  // A shuffle reads only 16 leaves. The first two splits choose among four shuffles, so they need no index bits.
  const Native index = Native(compute_index(2));
  const auto lookup = [&](int k) { return EDGEFACE_OP(shuffle_epi8)(load_table(fern.leaves + 16 * k), index); };
  const auto select = [&](int level, Native if_false, Native if_true) {
    return EDGEFACE_OP(blendv_epi8)(if_false, if_true, Native(get_difference(level) > get_limit(level)));
  };
  return Bytes(select(0, select(1, lookup(0), lookup(1)), select(1, lookup(2), lookup(3))));
#else
  return lookup64(fern.leaves, compute_index(0));
#endif
}

// Evaluates `range` on one vector of windows, and returns the lanes of `active_mask` that survive.
template <int kScale>
inline std::uint64_t run_ferns(const FernRange& range, const u8* base, Scores& scores, std::uint64_t active_mask) {
  const Fern* fern = range.ferns;
  const std::uint32_t* offset = range.offsets;
  constexpr std::uint16_t kBias = 128 * kFernsPerThreshold;
  Words even = scores.even, odd = scores.odd;
  for (int group = 0; group < range.group_count && active_mask; ++group) {
    Words packed_sum{}, odd_sum{};
    for (int k = 0; k < kFernsPerThreshold; ++k, ++fern, offset += 2 * kFernDepth) {
      const Words leaves = Words(evaluate_fern<kScale>(*fern, offset, base));
      packed_sum += leaves;
      odd_sum += leaves >> 8;
    }
    even += packed_sum - (odd_sum << 8) - kBias;
    odd += odd_sum - kBias;
    const Shorts threshold = Shorts{} + range.rejection_thresholds[group];
    active_mask &=
        ~move_mask(SignedBytes((Words(Shorts(even) < threshold) & 0x00ff) | (Words(Shorts(odd) < threshold) & 0xff00)));
  }
  scores = {even, odd};
  return active_mask;
}

inline std::uint64_t get_lane_mask(int length) { return ~0ull >> (64 - min(length, kLanes)); }

int scan_dense(const FernRange& range, const u8* planes, int length, ScoredWindow* survivors) {
  int survivor_count = 0;
  for (int offset = 0; offset < length; offset += kLanes) {
    Scores scores{};
    for (auto active_mask = run_ferns<1>(range, planes + offset, scores, get_lane_mask(length - offset)); active_mask;
         active_mask &= active_mask - 1) {
      const int lane = __builtin_ctzll(active_mask);
      survivors[survivor_count++] = {offset + lane, scores[lane]};
    }
  }
  return survivor_count;
}

// One vector per column, `stride` apart, with one lane per row.
inline void transpose_vector(const u8* const* rows, int length, u8* columns, int stride) {
  for (int offset = 0; offset < length; offset += 16) {
    Bytes a[16], b[16];
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) a[i] = load_lanes(rows + i, offset);
    const auto zip = [](const Bytes* source, Bytes* destination) {
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) {
        destination[2 * i] = zip_low(source[i], source[i + 8]);
        destination[2 * i + 1] = zip_high(source[i], source[i + 8]);
      }
    };
    zip(a, b);
    zip(b, a);
    zip(a, b);
    zip(b, a);
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) store(columns + (offset + i) * stride, a[i]);
  }
}

void transpose_rows(const u8* const* rows, int length, u8* columns) {
  for (int offset = 0; offset < 64; offset += kLanes) transpose_vector(rows + offset, length, columns + offset, 64);
}

// Transposes the patches of up to kLanes survivors into one vector per feature.
inline void gather_patches(const u8* patches, const ScoredWindow* survivors, int length, u8* features) {
  const u8* rows[kLanes];
  for (int lane = 0; lane < kLanes; ++lane)
    rows[lane] = patches + std::size_t(survivors[min(lane, length - 1)].index) * kPatchBytes;
  transpose_vector(rows, kPatchBytes, features, kLanes);
}

int scan_patches(const FernRange& range, const u8* patches, int length, ScoredWindow* survivors) {
  alignas(kLanes) u8 features[kPatchBytes * kLanes];
  int survivor_count = 0;
  for (int offset = 0; offset < length; offset += kLanes) {
    gather_patches(patches, survivors + offset, length - offset, features);
    std::int16_t initial_scores[2][kLanes / 2];
    for (int lane = 0; lane < kLanes; ++lane)
      initial_scores[lane & 1][lane / 2] = survivors[min(offset + lane, length - 1)].score;
    Scores scores{load<Words>(initial_scores[0]), load<Words>(initial_scores[1])};
    for (auto active_mask =
             run_ferns<kLanes / kPatchOffsetUnit>(range, features, scores, get_lane_mask(length - offset));
         active_mask; active_mask &= active_mask - 1) {
      const int lane = __builtin_ctzll(active_mask);
      survivors[survivor_count++] = {survivors[offset + lane].index, scores[lane]};
    }
  }
  return survivor_count;
}

void sum_patches(const FernRange* ranges, int count, const u8* patches, const ScoredWindow* survivors, int length,
                 int* sums) {
  alignas(kLanes) u8 features[kPatchBytes * kLanes];
  for (int offset = 0; offset < length; offset += kLanes) {
    gather_patches(patches, survivors + offset, length - offset, features);
    for (int k = 0; k < count; ++k) {
      Scores scores{};
      run_ferns<kLanes / kPatchOffsetUnit>(ranges[k], features, scores, 1);
      for (int lane = 0; lane < min(kLanes, length - offset); ++lane) sums[(offset + lane) * count + k] = scores[lane];
    }
  }
}

void evaluate_split(const u8* a, const u8* b, u8 bias, std::int8_t limit, int length, std::uint64_t* bits) {
  for (int offset = 0; offset < length; offset += 64) {
    std::uint64_t word = 0;
    for (int i = 0; i < 64; i += kLanes)
      word |= move_mask(SignedBytes(load(a + offset + i) - load(b + offset + i) + bias) > limit) << i;
    bits[offset / 64] = word;
  }
}

}  // namespace
}  // namespace edgeface
