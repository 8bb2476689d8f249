// The SIMD kernels, as one function table per instruction set. All tables produce bit-identical results.
#pragma once

#include <cstddef>
#include <cstdint>

namespace edgeface {

using u8 = std::uint8_t;

// Kernels process whole vectors: unless noted, buffers must be accessible for this many bytes past their last element.
constexpr int kPaddingBytes = 128;

// The scanning window, in cells of 2x2 pixels. A patch is its cells on every plane, then a constant zero.
constexpr int kNpdPlaneCount = 10;
constexpr int kWindowCols = 8;
constexpr int kWindowRows = 10;
constexpr int kNpdFeatureCount = kNpdPlaneCount * kWindowCols * kWindowRows;
constexpr int kPatchBytes = kNpdFeatureCount + 16;

constexpr int kFernDepth = 6;
constexpr int kFernsPerThreshold = 8;

// A fern (oblivious tree): each level applies one split, int8(a - b + bias) > limit, to all windows.
struct Fern {
  u8 leaves[1 << kFernDepth];      // score + 128; the first split is the most significant index bit
  std::uint32_t bias[kFernDepth];  // one byte four times, which every instruction set can broadcast from memory
  std::uint32_t limit[kFernDepth];
};

// A range of a soft cascade. After each kFernsPerThreshold ferns, windows below the rejection threshold are dropped.
struct FernRange {
  const Fern* ferns;
  const std::uint32_t* offsets;  // of a and b, for each split of each fern
  const std::int16_t* rejection_thresholds;
  int group_count;
};

// Patch offsets are feature indices times this, so that wider vectors can scale them in the addressing mode.
constexpr int kPatchOffsetUnit = 16;

struct ScoredWindow {
  std::int32_t index;
  std::int16_t score;
};

// Eight output columns of a bilinear resampling, all read from 16 source bytes.
struct ColumnTaps {
  u8 pairs[16];              // left and right neighbor of each column, from `offset`
  std::uint16_t weights[8];  // of the right neighbor, in sixteenths
  std::int32_t offset;
};

struct RowTap {
  const u8* top;
  const u8* bottom;
  std::uint16_t weight;  // of the bottom row, in sixteenths
};

// Gains in 1/64.
struct YuvMatrix {
  std::int16_t black, luma, red_v, green_u, green_v, blue_u;
};

constexpr int kRectangleFeatureLevels = 128;  // the number of quantization levels of a rectangle feature
constexpr int kNormGroupCount = 3;

// A split on a rectangle feature. Corners are integral image offsets: top left, top right, bottom left, bottom right.
struct RectangleNode {
  std::int32_t corners[2][4];
  float weights[2], offset;
  std::int32_t norm_group, low, span;
};

// A soft cascade of complete trees of depth 1 or 2.
struct RectangleTreeRange {
  const RectangleNode* nodes;
  const float *leaves, *rejection_thresholds;
  int tree_count, depth;
  bool is_haar;
};

// A HOG window is kHogBlocks blocks square, one cell apart, and a block is kHogBlock cells square.
constexpr int kHogBins = 12, kHogBlock = 3, kHogBlocks = 7;

// A multiple of every pixel size and vector width.
constexpr int kMinMaxSpan = 192;

// How the int8 convolution sums its products. A step is four input channels times four weights of each output channel.
enum class Accumulation {
  kInt32,          // a dot product instruction; all steps are one chain
  kInt16Pairs,     // an int16 lane sums two products of each step of a chain, starting from a packed initial value
  kInt16Products,  // an int16 lane sums one product of each step of a chain, starting from zero
};

// How an instruction set needs its weights. A block of output channels is a sequence of chains. A chain has one int16
// initial value for each lane (kInt16Pairs only), and then each step's four weights of every channel of the block.
struct WeightLayout {
  int channels_per_vector, vectors_per_block;
  Accumulation accumulation;
  bool has_signed_input;  // whether activations are stored as int8, minus 128
};

// Output channels of a convolution that are computed together.
struct ConvolutionBlock {
  const std::int8_t* weights;
  const std::uint16_t* chain_lengths;  // in steps
  int chain_count, first_channel, vector_count;
  const std::int32_t* biases;
  const float* multipliers;
  u8 output_zero_point;
};

// Output pixels of a convolution. Step s of pixel p reads the four bytes at pixel_inputs[p] + step_offsets[s].
struct ConvolutionTask {
  const u8* const* pixel_inputs;
  int pixel_count;
  const std::uint32_t* step_offsets;
  u8* output;
  std::size_t output_stride;  // bytes per pixel
};

// `weights` is (step_count, weight_stride), and `biases` is as long as one of its rows, a multiple of 16.
struct FloatFilter {
  const float *weights, *biases;
  int output_count, step_count, weight_stride;
};

struct Kernels {
  const char* name;
  // The rounded mean of `a` and `b`. Accesses exactly `length` bytes of each buffer.
  void (*average_rows)(const u8* a, const u8* b, int length, u8* output);
  // For each i < length, updates minima[i % kMinMaxSpan] with the maximum of pixels[i] and pixels[i + pixel_size], and
  // maxima[] with their minimum, so that a single hot or dead pixel has no effect. Needs no padding.
  void (*update_min_max)(const u8* pixels, int pixel_size, int length, u8* minima, u8* maxima);
  // Converts packed pixels of 1, 3 or 4 bytes to `length` planar ones. `halve_width` averages adjacent pairs.
  void (*split_channels)(const u8* pixels, int pixel_size, bool halve_width, int length, u8* r, u8* g, u8* b);
  void (*compute_luma)(const u8* r, const u8* g, const u8* b, int length, u8* output);
  // u = 128 + max(r, b) - g and v = 128 + g - min(r, b), saturated: swapping r and b changes neither.
  void (*compute_chroma)(const u8* r, const u8* g, const u8* b, int length, u8* u, u8* v);
  // Converts a row of `length` pixels (an even number) to packed RGB. Needs no padding.
  void (*convert_yuv_row)(const u8* y, const u8* u, const u8* v, YuvMatrix matrix, int length, u8* rgb);
  // Writes `length` means of 2x2 pixels.
  void (*downscale_2x)(const u8* top, const u8* bottom, int length, u8* output);
  void (*resample_bilinear)(const ColumnTaps* taps, int width, const RowTap* rows, int height, u8* output);
  // Writes the first eight NPD planes, `stride` apart, of `length` cells in rows of `cols`. Reads one extra row.
  void (*compute_npd_planes)(const u8* even, const u8* odd, int cols, int length, u8* planes, std::size_t stride);
  // Each value becomes 128 + (value - center) * gain / 16, saturated; gain is at most 127.
  void (*stretch_contrast)(u8* values, int length, int center, int gain);
  // Writes exactly 8 * length bytes: each cell's four pixels, u, v, 128 and 128.
  void (*interleave_cells)(const u8* even, const u8* odd, const u8* u, const u8* v, int length, u8* output);
  // Evaluates the windows at planes[0, length) and returns the number of survivors.
  int (*scan_dense)(const FernRange& range, const u8* planes, int length, ScoredWindow* survivors);
  // Continues `length` survivors, whose indices refer to `patches`. Compacts them in place and returns their number.
  int (*scan_patches)(const FernRange& range, const u8* patches, int length, ScoredWindow* survivors);
  // Writes the (length, count) leaf sums of `survivors` over `ranges`, which must have rejection disabled.
  void (*sum_patches)(const FernRange* ranges, int count, const u8* patches, const ScoredWindow* survivors, int length,
                      int* sums);
  // Scores `length` adjacent windows; rejected ones get -infinity. `norms` holds each group's gains and centers,
  // `stride` apart.
  void (*scan_rectangles)(const RectangleTreeRange& range, const std::uint32_t* sums, const float* norms,
                          std::size_t stride, int length, float* scores);
  // Scores `length` adjacent windows. `planes`, `stride` apart, are the orientation bins and then the block gains.
  void (*compute_hog_scores)(const float* weights, const float* planes, std::size_t stride, int cols, int length,
                             float* scores);
  // Transposes 64 rows into `length` columns of 64 bytes. `length` is a multiple of 16. Needs no padding.
  void (*transpose_rows)(const u8* const* rows, int length, u8* columns);
  // Sets bit i % 64 of word i / 64 where int8(a[i] - b[i] + bias) > limit. `length` is a multiple of 64.
  void (*evaluate_split)(const u8* a, const u8* b, u8 bias, std::int8_t limit, int length, std::uint64_t* bits);
  // Writes popcount(bits & mask) for each of `count` masks.
  void (*count_masked_bits)(const std::uint64_t* bits, const std::uint64_t* masks, int word_count, int count,
                            int* output);

  WeightLayout weight_layout;
  // Writes the block's requantized channels of each pixel in ascending order, each followed by under 32 junk bytes
  // unless the block is full.
  void (*convolve_int8)(const ConvolutionBlock& block, const ConvolutionTask& task);
  // Each step reads one float. Needs no padding.
  void (*convolve_float)(const FloatFilter& filter, const ConvolutionTask& task);
};

// Returns the null-terminated list of tables that this CPU supports, fastest first. The last is the scalar one.
const Kernels* const* get_supported_kernels();

// Returns the fastest table, or the one that EDGEFACE_SIMD names. Throws if this CPU does not support that one.
const Kernels& get_kernels();

}  // namespace edgeface
