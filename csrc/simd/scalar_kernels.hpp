// The scalar reference implementation of every kernel (the SIMD path "plain"). It shares no code with the vector
// kernels, which the tests compare with it.
#pragma once

#include <algorithm>
#include <bitset>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "simd/kernels.hpp"

namespace edgeface {
namespace {

u8 saturate_to_uint8(int value) { return u8(std::clamp(value, 0, 255)); }
int mean_round_up(int a, int b) { return (a + b + 1) / 2; }

void average_rows(const u8* a, const u8* b, int length, u8* output) {
  for (int i = 0; i < length; ++i) output[i] = u8(mean_round_up(a[i], b[i]));
}

void update_min_max(const u8* pixels, int pixel_size, int length, u8* minima, u8* maxima) {
  for (int i = 0; i < length; ++i) {
    const auto [lesser, greater] = std::minmax(pixels[i], pixels[i + pixel_size]);
    minima[i % kMinMaxSpan] = std::min(minima[i % kMinMaxSpan], greater);
    maxima[i % kMinMaxSpan] = std::max(maxima[i % kMinMaxSpan], lesser);
  }
}

void split_channels(const u8* pixels, int pixel_size, bool halve_width, int length, u8* r, u8* g, u8* b) {
  u8* const planes[] = {r, g, b};
  for (int channel = 0; channel < 3; ++channel) {
    const u8* values = pixels + (pixel_size == 1 ? 0 : channel);
    for (int i = 0; i < length; ++i)
      planes[channel][i] = halve_width ? u8(mean_round_up(values[2 * i * pixel_size], values[(2 * i + 1) * pixel_size]))
                                       : values[i * pixel_size];
  }
}

void compute_luma(const u8* r, const u8* g, const u8* b, int length, u8* output) {
  for (int i = 0; i < length; ++i) output[i] = u8(mean_round_up(mean_round_up(r[i], b[i]), g[i]));
}

void compute_chroma(const u8* r, const u8* g, const u8* b, int length, u8* u, u8* v) {
  for (int i = 0; i < length; ++i) {
    u[i] = saturate_to_uint8(128 + std::max(r[i], b[i]) - g[i]);
    v[i] = saturate_to_uint8(128 + g[i] - std::min(r[i], b[i]));
  }
}

void convert_yuv_row(const u8* y, const u8* u, const u8* v, YuvMatrix matrix, int length, u8* rgb) {
  for (int i = 0; i < length; ++i) {
    const int gray = (y[i] - matrix.black) * matrix.luma + 32, cb = u[i / 2] - 128, cr = v[i / 2] - 128;
    for (const int chroma_term : {cr * matrix.red_v, cb * matrix.green_u + cr * matrix.green_v, cb * matrix.blue_u})
      *rgb++ = saturate_to_uint8(((gray >> 1) + (chroma_term >> 1)) >> 5);
  }
}

void downscale_2x(const u8* top, const u8* bottom, int length, u8* output) {
  for (int i = 0; i < length; ++i)
    output[i] = u8((mean_round_up(top[2 * i], bottom[2 * i]) + mean_round_up(top[2 * i + 1], bottom[2 * i + 1])) / 2);
}

u8 approximate_log(int value) {
  return u8(std::min({4 * value, 2 * value + 24, value + 52, value / 2 + 82, value / 4 + 113}));
}

void compute_npd_planes(const u8* even, const u8* odd, int cols, int length, u8* planes, std::size_t stride) {
  // The four pairs of pixels, numbered row by row in a 3x3 square, whose differences make each gradient energy.
  constexpr int kPairs[4][4][2] = {{{0, 2}, {3, 4}, {4, 5}, {6, 8}},
                                   {{0, 6}, {1, 4}, {4, 7}, {2, 8}},
                                   {{0, 4}, {1, 5}, {3, 7}, {4, 8}},
                                   {{1, 3}, {2, 4}, {4, 6}, {5, 7}}};
  for (int cell = 0; cell < length; ++cell) {
    const u8* const rows[] = {even + 2 * cell, odd + 2 * cell, even + 2 * (cell + cols)};
    u8 logs[9];
    for (int k = 0; k < 9; ++k) logs[k] = approximate_log(rows[k / 3][k % 3]);
    for (std::size_t k = 0; k < 4; ++k) {
      int energy = 0;
      for (const auto& pair : kPairs[k]) energy += std::abs(logs[pair[0]] - logs[pair[1]]);
      planes[k * stride + cell] = logs[k / 2 * 3 + k % 2];
      planes[(4 + k) * stride + cell] = approximate_log(saturate_to_uint8(energy));
    }
  }
  for (int cell = length; cell < length + cols; ++cell)
    for (std::size_t k = 0; k < 4; ++k)
      planes[k * stride + cell] = approximate_log((k < 2 ? even : odd)[2 * cell + k % 2]);
}

void stretch_contrast(u8* values, int length, int center, int gain) {
  for (int i = 0; i < length; ++i) values[i] = saturate_to_uint8(128 + ((values[i] - center) * gain >> 4));
}

void interleave_cells(const u8* even, const u8* odd, const u8* u, const u8* v, int length, u8* output) {
  for (int i = 0; i < length; ++i)
    for (const u8 byte : {even[2 * i], even[2 * i + 1], odd[2 * i], odd[2 * i + 1], u[i], v[i], u8(128), u8(128)})
      *output++ = byte;
}

void resample_bilinear(const ColumnTaps* taps, int width, const RowTap* rows, int height, u8* output) {
  for (int y = 0; y < height; ++y)
    for (int x = 0; x < width; ++x) {
      const ColumnTaps& tap = taps[x / 8];
      const auto interpolate_rows = [&](int side) {
        const int column = tap.offset + tap.pairs[2 * (x % 8) + side];
        return rows[y].top[column] * (16 - rows[y].weight) + rows[y].bottom[column] * rows[y].weight;
      };
      *output++ =
          u8((interpolate_rows(0) * (16 - tap.weights[x % 8]) + interpolate_rows(1) * tap.weights[x % 8] + 128) >> 8);
    }
}

inline bool is_split_true(u8 a, u8 b, u8 bias, std::int8_t limit) { return std::int8_t(a - b + bias) > limit; }

template <int kUnit>
bool evaluate_ferns(const FernRange& range, const u8* base, std::int16_t& score) {
  const std::uint32_t* offset = range.offsets;
  for (int fern_index = 0; fern_index < range.group_count * kFernsPerThreshold; ++fern_index) {
    const Fern& fern = range.ferns[fern_index];
    int leaf = 0;
    for (int level = 0; level < kFernDepth; ++level, offset += 2)
      leaf = 2 * leaf + is_split_true(base[offset[0] / kUnit], base[offset[1] / kUnit], u8(fern.bias[level]),
                                      std::int8_t(fern.limit[level]));
    score = std::int16_t(score + fern.leaves[leaf] - 128);
    if ((fern_index + 1) % kFernsPerThreshold == 0 &&
        score < range.rejection_thresholds[fern_index / kFernsPerThreshold])
      return false;
  }
  return true;
}

int scan_dense(const FernRange& range, const u8* planes, int length, ScoredWindow* survivors) {
  int survivor_count = 0;
  for (int i = 0; i < length; ++i)
    if (ScoredWindow survivor{i, 0}; evaluate_ferns<1>(range, planes + i, survivor.score))
      survivors[survivor_count++] = survivor;
  return survivor_count;
}

int scan_patches(const FernRange& range, const u8* patches, int length, ScoredWindow* survivors) {
  int survivor_count = 0;
  for (int i = 0; i < length; ++i)
    if (ScoredWindow survivor = survivors[i];
        evaluate_ferns<kPatchOffsetUnit>(range, patches + std::size_t(survivor.index) * kPatchBytes, survivor.score))
      survivors[survivor_count++] = survivor;
  return survivor_count;
}

void sum_patches(const FernRange* ranges, int count, const u8* patches, const ScoredWindow* survivors, int length,
                 int* sums) {
  for (int i = 0; i < length * count; ++i) {
    std::int16_t sum = 0;
    evaluate_ferns<kPatchOffsetUnit>(ranges[i % count], patches + std::size_t(survivors[i / count].index) * kPatchBytes,
                                     sum);
    sums[i] = sum;
  }
}

bool goes_right(const RectangleNode& node, bool is_haar, const std::uint32_t* sums, float gain, float center) {
  const auto sum = [&](const std::int32_t* c) {
    return float(std::int32_t(sums[c[0]] + sums[c[3]] - sums[c[1]] - sums[c[2]]));
  };
  const float weighted_sum =
      node.weights[0] * sum(node.corners[0]) + node.weights[1] * (is_haar ? sum(node.corners[1]) : center);
  return u8(int(std::clamp(weighted_sum * gain + node.offset, 0.f, kRectangleFeatureLevels - 1.f)) - node.low) >
         node.span;
}

void scan_rectangles(const RectangleTreeRange& range, const std::uint32_t* sums, const float* norms, std::size_t stride,
                     int length, float* scores) {
  const int leaves = 1 << range.depth, split_count = leaves - 1;
  for (int i = 0; i < length; ++i) {
    float score = 0;
    for (int tree = 0; tree < range.tree_count && score > -INFINITY; ++tree) {
      int node_index = 0;
      while (node_index < split_count) {
        const RectangleNode& node = range.nodes[tree * split_count + node_index];
        const float* norm = norms + 2 * node.norm_group * stride + i;
        node_index = 2 * node_index + 1 + goes_right(node, range.is_haar, sums + i, norm[0], norm[stride]);
      }
      score += range.leaves[tree * leaves + node_index - split_count];
      if (score < range.rejection_thresholds[tree]) score = -INFINITY;
    }
    scores[i] = score;
  }
}

void compute_hog_scores(const float* weights, const float* planes, std::size_t stride, int cols, int length,
                        float* scores) {
  for (int i = 0; i < length; ++i) {
    scores[i] = 0;
    for (int y = 0; y < kHogBlocks; ++y)
      for (int x = 0; x < kHogBlocks; ++x) {
        float block = 0;
        for (int row = 0; row < kHogBlock; ++row)
          for (int bin = 0; bin < kHogBins; ++bin)
            for (int col = 0; col < kHogBlock; ++col)
              block += weights[(((y * kHogBlock + row) * kHogBins + bin) * kHogBlocks + x) * kHogBlock + col] *
                       planes[bin * stride + (y + row) * cols + i + x + col];
        scores[i] += block * planes[kHogBins * stride + y * cols + i + x];
      }
  }
}

void count_masked_bits(const std::uint64_t* bits, const std::uint64_t* masks, int word_count, int count, int* output) {
  std::fill_n(output, count, 0);
  for (int i = 0; i < count * word_count; ++i)
    output[i / word_count] += int(std::bitset<64>(masks[i] & bits[i % word_count]).count());
}

void transpose_rows(const u8* const* rows, int length, u8* columns) {
  for (int row = 0; row < 64; ++row)
    for (int column = 0; column < length; ++column) columns[64 * column + row] = rows[row][column];
}

void evaluate_split(const u8* a, const u8* b, u8 bias, std::int8_t limit, int length, std::uint64_t* bits) {
  for (int word = 0; word < length / 64; ++word) bits[word] = 0;
  for (int i = 0; i < length; ++i) bits[i / 64] |= std::uint64_t(is_split_true(a[i], b[i], bias, limit)) << i % 64;
}

constexpr WeightLayout kWeightLayout{4, 1, Accumulation::kInt32, false};

void convolve_int8(const ConvolutionBlock& block, const ConvolutionTask& task) {
  for (int pixel = 0; pixel < task.pixel_count; ++pixel)
    for (int channel = 0; channel < kWeightLayout.channels_per_vector; ++channel) {
      std::int32_t sum = block.biases[channel];
      for (int step = 0; step < block.chain_lengths[0]; ++step) {
        const u8* input = task.pixel_inputs[pixel] + task.step_offsets[step];
        const std::int8_t* weights = block.weights + 4 * (step * kWeightLayout.channels_per_vector + channel);
        for (int i = 0; i < 4; ++i) sum += input[i] * weights[i];
      }
      const float rounded = std::nearbyint(float(sum) * block.multipliers[channel]);
      task.output[pixel * task.output_stride + block.first_channel + channel] =
          u8(std::clamp(rounded + block.output_zero_point, 0.f, 255.f));
    }
}

void convolve_float(const FloatFilter& filter, const ConvolutionTask& task) {
  for (int pixel = 0; pixel < task.pixel_count; ++pixel)
    for (int channel = 0; channel < filter.output_count; ++channel) {
      float sum = filter.biases[channel];
      for (int step = 0; step < filter.step_count; ++step) {
        float input;
        std::memcpy(&input, task.pixel_inputs[pixel] + task.step_offsets[step], sizeof input);
        sum += input * filter.weights[step * filter.weight_stride + channel];
      }
      std::memcpy(task.output + pixel * task.output_stride + channel * sizeof sum, &sum, sizeof sum);
    }
}

}  // namespace
}  // namespace edgeface
