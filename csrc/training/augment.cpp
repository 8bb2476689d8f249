#include "training/augment.hpp"

#include <algorithm>
#include <cmath>

namespace edgeface {
namespace {

constexpr float kDarkenSkinProbability = 0.15f;  // for every model: darker skin is underrepresented in the data

u8 round_to_uint8(float value) { return u8(std::min(std::max(value + 0.5f, 0.f), 255.f)); }

// `scale` is plane pixels per source pixel, and `step` is output pixels per sample.
template <class RowGetter>
void warp_plane(const Plane plane, float scale, const Pose& pose, int step, int width, int height, RowGetter get_row) {
  const float unit = 65536 * scale * pose.step * float(step), cosine = std::cos(pose.angle) * unit,
              sine = std::sin(pose.angle) * unit;
  const int step_x = int(cosine * pose.scale_x), step_y = int(sine * pose.scale_x);
  const int right = (plane.width - 1) << 16, bottom = (plane.height - 1) << 16;
  for (int row = 0; row < height; ++row) {
    const float u = (0.5f - float(width) / 2) * pose.scale_x, v = float(row) + 0.5f - float(height) / 2;
    int x = int((pose.x * scale - 0.5f) * 65536 + cosine * u - sine * v),
        y = int((pose.y * scale - 0.5f) * 65536 + sine * u + cosine * v);
    u8* output = get_row(row);
    for (int col = 0; col < width; ++col, x += step_x, y += step_y) {
      const int source_x = std::min(std::max(x, 0), right) >> 8, source_y = std::min(std::max(y, 0), bottom) >> 8;
      const int fx = source_x & 255, fy = source_y & 255;
      const u8 *top = plane.row(source_y >> 8) + (source_x >> 8),
               *next_row = plane.row((source_y + 255) >> 8) + (source_x >> 8);
      const int upper = top[0] * 256 + (top[1] - top[0]) * fx,
                lower = next_row[0] * 256 + (next_row[1] - next_row[0]) * fx;
      output[col] = u8((upper * 256 + (lower - upper) * fy + 32768) >> 16);
    }
  }
}

// Replaces every luma pixel with transform(value, x, y), where x and y are in [-1, 1].
template <class Transform>
void transform_luma(CellImage& cells, Transform transform) {
  const int cols = cells.cols(), rows = cells.rows();
  const float unit = 1 / float(cols);
  for (int y = 0; y < 2 * rows; ++y) {
    u8* row = cells.luma_row(y);
    const float normalized_y = (float(y) + 0.5f) / float(rows) - 1;
    for (int x = 0; x < 2 * cols; ++x)
      row[x] = round_to_uint8(transform(float(row[x]), (float(x) + 0.5f) * unit - 1, normalized_y));
  }
}

// Calls transform(u, v, x, y) to update every zero-centered chroma sample.
template <class Transform>
void transform_chroma(CellImage& cells, Transform transform) {
  const int cols = cells.cols(), rows = cells.rows();
  u8 *u_plane = cells.u(), *v_plane = cells.v();
  for (int y = 0; y < rows; ++y, u_plane += cols, v_plane += cols)
    for (int x = 0; x < cols; ++x) {
      float u = float(u_plane[x] - 128), v = float(v_plane[x] - 128);
      transform(u, v, float(2 * x + 1) / float(cols) - 1, float(2 * y + 1) / float(rows) - 1);
      u_plane[x] = round_to_uint8(u + 128), v_plane[x] = round_to_uint8(v + 128);
    }
}

template <class Gain>
void apply_gain(CellImage& cells, Gain gain) {
  transform_luma(cells, [=](float value, float x, float y) { return value * gain(x, y); });
  transform_chroma(cells, [=](float& u, float& v, float x, float y) { u *= gain(x, y), v *= gain(x, y); });
}

void apply_random_erasing(CellImage& cells, Random& random) {
  const float angle = random.uniform_float(0, 6.2832f), distance = random.uniform_float(0.35f, 0.8f);
  const float cx = distance * std::cos(angle), cy = distance * std::sin(angle);
  const float rx = 1 / random.uniform_float(0.2f, 0.55f), ry = 1 / random.uniform_float(0.2f, 0.55f);
  const float brightness = random.uniform_float(10, 230), chroma = random.uniform_float(-10, 40),
              slope = random.uniform_float(-60, 60);
  const auto is_inside = [=](float x, float y) {
    return (x - cx) * (x - cx) * rx * rx + (y - cy) * (y - cy) * ry * ry < 1;
  };
  transform_luma(cells,
                 [=](float value, float x, float y) { return is_inside(x, y) ? brightness + slope * (x - y) : value; });
  transform_chroma(cells, [=](float& u, float& v, float x, float y) {
    if (is_inside(x, y)) u = chroma, v = chroma / 2;
  });
}

void apply_blur(CellImage& cells, int pass_count) {
  const int width = 2 * cells.cols(), height = 2 * cells.rows();
  std::vector<int> sums(std::size_t(width * height));
  while (pass_count--) {
    for (int y = 0; y < height; ++y) {
      const u8 *above = cells.luma_row(std::max(y - 1, 0)), *row = cells.luma_row(y);
      const u8* below = cells.luma_row(std::min(y + 1, height - 1));
      for (int x = 0; x < width; ++x) sums[y * width + x] = above[x] + 2 * row[x] + below[x];
    }
    for (int y = 0; y < height; ++y) {
      const int* row = &sums[y * width];
      u8* output = cells.luma_row(y);
      for (int x = 0; x < width; ++x)
        output[x] = u8((row[std::max(x - 1, 0)] + 2 * row[x] + row[std::min(x + 1, width - 1)] + 8) / 16);
    }
  }
}

// A horizontal box filter of 2 * radius + 1 pixels.
void apply_motion_blur(CellImage& cells, int radius) {
  const int width = 2 * cells.cols();
  for (int y = 0; y < 2 * cells.rows(); ++y) {
    u8* row = cells.luma_row(y);
    const std::vector<u8> original(row, row + width);
    for (int x = 0; x < width; ++x) {
      int sum = radius;
      for (int k = x - radius; k <= x + radius; ++k) sum += original[std::clamp(k, 0, width - 1)];
      row[x] = u8(sum / (2 * radius + 1));
    }
  }
}

// Simulates colored light: desaturates, and adds a cast in proportion to the luma.
void apply_color_cast(CellImage& cells, Random& random) {
  const float saturation = random.uniform_float(0.2f, 1), cast_u = random.uniform_float(-0.5f, 1.3f),
              cast_v = random.uniform_float(-0.6f, 0.7f);
  const float luma_gain = random.uniform_float(0.4f, 1);
  transform_luma(cells, [=](float value, float, float) { return luma_gain * value; });
  for (int y = 0, offset = 0; y < cells.rows(); ++y)
    for (int x = 0; x < cells.cols(); ++x, ++offset) {
      const float luma = float(cells.luma_row(2 * y)[2 * x] + cells.luma_row(2 * y + 1)[2 * x + 1]) / 2;
      cells.u()[offset] = round_to_uint8(128 + luma_gain * saturation * float(cells.u()[offset] - 128) + cast_u * luma);
      cells.v()[offset] = round_to_uint8(128 + luma_gain * saturation * float(cells.v()[offset] - 128) + cast_v * luma);
    }
}

// Simulates darker skin under the same lighting. Pixels as red as the crop's center are attenuated, which preserves the
// sclera, the teeth, highlights and most of the background.
void darken_skin(CellImage& cells, Random& random) {
  const int cols = cells.cols(), rows = cells.rows();
  u8 *u_plane = cells.u(), *v_plane = cells.v();
  float redness = 0, count = 0;
  for (int y = rows / 3; y < rows - rows / 3; ++y)
    for (int x = cols / 3; x < cols - cols / 3; ++x) redness += float(u_plane[y * cols + x] - 128), ++count;
  const float unit = 1 / std::max(0.7f * redness / count, 6.f), strength = random.uniform_float(0.3f, 0.75f);
  for (int y = 0, offset = 0; y < rows; ++y)
    for (int x = 0; x < cols; ++x, ++offset) {
      const float attenuation = strength * std::clamp(float(u_plane[offset] - 128) * unit, 0.f, 1.f);
      for (u8* chroma : {u_plane + offset, v_plane + offset})
        *chroma = round_to_uint8(128 + float(*chroma - 128) * (1 - attenuation));
      for (int k = 0; k < 4; ++k) {
        u8& luma = cells.luma_row(2 * y + k / 2)[2 * x + k % 2];
        const float highlight = float(luma * luma) / (255 * 255);
        luma = round_to_uint8(luma * (1 - attenuation * (1 - highlight * highlight)));
      }
    }
}

// Simulates haze, glare or a faded print.
void reduce_contrast(CellImage& cells, Random& random) {
  const float contrast = random.uniform_float(0.25f, 0.7f),
              black_level = random.uniform_float(0.2f, 0.9f) * 255 * (1 - contrast);
  apply_gain(cells, [=](float, float) { return contrast; });
  transform_luma(cells, [=](float value, float, float) { return value + black_level; });
}

// Darkens one side of a random line, with a soft edge.
void apply_shadow(CellImage& cells, Random& random) {
  const float angle = random.uniform_float(0, 6.2832f);
  const float offset = random.uniform_float(-0.2f, 0.2f);
  const float strength = random.uniform_float(0.3f, 0.8f);
  const float sharpness = std::exp(random.uniform_float(0, 3.5f));
  const float normal_x = sharpness * std::cos(angle), normal_y = sharpness * std::sin(angle);
  apply_gain(cells, [=](float x, float y) {
    const float coverage = 0.5f + normal_x * x + normal_y * y + sharpness * offset;
    return 1 - strength * std::min(std::max(coverage, 0.f), 1.f);
  });
}

void add_noise(u8* values, int count, float sigma, Random& random) {
  std::uint64_t bits = 0;
  for (int i = 0; i < count; ++i, bits >>= 8) {
    if (i % 8 == 0) bits = random.bits();
    values[i] = round_to_uint8(values[i] + float(int(bits & 15) - int(bits >> 4 & 15)) * sigma / 6.5f);
  }
}

}  // namespace

void warp_affine(const ImageView& source, Pose pose, CellImage& cells) {
  const int cols = cells.cols(), rows = cells.rows(), unit = 2 << Pyramid(source).select_octave(pose.step);
  // Only the sampled region is downscaled.
  const auto compute_crop_range = [&](float center, float col_factor, float row_factor, int size) {
    const float half_extent =
        pose.step * (std::abs(col_factor * pose.scale_x) * float(cols) + std::abs(row_factor) * float(rows));
    const auto clamp_to_image = [&](float coordinate) {
      return int(std::clamp(coordinate, 0.f, float(size - 1))) / unit * unit;
    };
    const int begin = clamp_to_image(center - half_extent - float(unit));
    return std::pair(begin, std::min(clamp_to_image(center + half_extent + float(unit)) + unit, size) - begin);
  };
  const auto [left, width] = compute_crop_range(pose.x, std::cos(pose.angle), std::sin(pose.angle), source.width);
  const auto [top, height] = compute_crop_range(pose.y, std::sin(pose.angle), std::cos(pose.angle), source.height);
  const ImageView image = source.crop(left, top, width, height);
  pose.x -= float(left), pose.y -= float(top);
  const int octave_index = Pyramid(image).select_octave(pose.step);
  const Pyramid pyramid(image, std::min(octave_index, 1), 1, octave_index);
  const Octave& octave = pyramid[octave_index];
  const float scale = std::ldexp(1.f, -octave_index);
  warp_plane(octave.luma, scale, pose, 1, 2 * cols, 2 * rows, [&](int y) { return cells.luma_row(y); });
  warp_plane(octave.u, scale / 2, pose, 2, cols, rows, [&](int y) { return cells.u() + y * cols; });
  warp_plane(octave.v, scale / 2, pose, 2, cols, rows, [&](int y) { return cells.v() + y * cols; });
}

void apply_occluder(const Occluder& occluder, const Pose& pose, CellImage& cells, Random& random) {
  if (!occluder.radius) return;
  const float cosine = std::cos(pose.angle), sine = std::sin(pose.angle);
  const float half_width = pose.step * pose.scale_x * float(cells.cols()),
              half_height = pose.step * float(cells.rows());
  // The occluded fraction of the pixel at (x, y).
  const auto compute_coverage = [=](float x, float y) {
    const float px = pose.x + cosine * half_width * x - sine * half_height * y,
                py = pose.y + sine * half_width * x + cosine * half_height * y;
    float max_coverage = 0;
    for (const HalfPlane& half_plane : occluder.half_planes)
      max_coverage = std::max(max_coverage, 0.5f + (half_plane.a * px + half_plane.b * py - half_plane.c) / pose.step);
    const float distance = std::sqrt((px - occluder.x) * (px - occluder.x) + (py - occluder.y) * (py - occluder.y));
    return std::min(max_coverage, std::clamp(0.5f + (occluder.radius - distance) / pose.step, 0.f, 1.f));
  };
  const float brightness = random.bernoulli(0.4f) ? random.uniform_float(8, 60) : random.uniform_float(40, 235);
  const float slope_x = random.uniform_float(-0.2f, 0.2f), slope_y = random.uniform_float(-0.2f, 0.2f);
  const float ripple_amplitude = random.bernoulli(0.5f) ? random.uniform_float(0, 0.2f) : 0;
  const float frequency_x = random.uniform_float(-9, 9), frequency_y = random.uniform_float(-9, 9);
  const float fill_u = brightness * random.uniform_float(-0.15f, 0.3f),
              fill_v = brightness * random.uniform_float(-0.15f, 0.2f);
  transform_luma(cells, [=](float value, float x, float y) {
    const float coverage = compute_coverage(x, y);
    if (!coverage) return value;
    const float fill_luma =
        brightness * (1 + slope_x * x + slope_y * y + ripple_amplitude * std::sin(frequency_x * x + frequency_y * y));
    return value + coverage * (fill_luma - value);
  });
  transform_chroma(cells, [=](float& u, float& v, float x, float y) {
    u += compute_coverage(x, y) * (fill_u - u), v += compute_coverage(x, y) * (fill_v - v);
  });
}

void apply_photometric_distortion(CellImage& cells, float probability_scale, Random& random) {
  const auto should_apply = [&](float probability) { return random.bernoulli(probability * probability_scale); };
  if (probability_scale > 0 && random.bernoulli(kDarkenSkinProbability)) darken_skin(cells, random);
  if (should_apply(0.12f)) apply_random_erasing(cells, random);
  if (should_apply(0.12f)) apply_blur(cells, 1 + random.uniform_int(std::min(1 + cells.cols() / 6, 5)));
  if (should_apply(0.04f)) apply_motion_blur(cells, 1 + random.uniform_int(std::min(1 + cells.cols() / 8, 4)));
  if (should_apply(0.1f)) apply_shadow(cells, random);
  if (should_apply(0.17f)) {
    transform_chroma(cells, [](float& u, float& v, float, float) { u = v = 0; });
  } else if (should_apply(0.5f)) {
    const float gain = random.uniform_float(0.4f, 1.4f), cast_u = random.uniform_float(-8, 8),
                cast_v = random.uniform_float(-8, 8);
    transform_chroma(cells, [=](float& u, float& v, float, float) { u = u * gain + cast_u, v = v * gain + cast_v; });
  }
  if (should_apply(0.6f)) {
    const float gain = random.uniform_float(0.6f, 1.3f), curvature = random.uniform_float(-0.6f, 0.6f) / 255,
                black_level = random.uniform_float(-15, 25);
    transform_luma(cells, [=](float value, float, float) {
      return gain * (value + curvature * value * (255 - value)) + black_level;
    });
  }
  if (should_apply(0.06f)) apply_color_cast(cells, random);
  if (should_apply(0.05f)) reduce_contrast(cells, random);
  const bool is_dark = should_apply(0.08f);
  if (is_dark) apply_gain(cells, [gain = random.uniform_float(0.1f, 0.4f)](float, float) { return gain; });
  if (is_dark || should_apply(0.1f)) {
    const float sigma = random.uniform_float(0, is_dark ? 2.5f : 6);
    for (u8* luma : {cells.even(), cells.odd()}) add_noise(luma, 2 * cells.count(), sigma, random);
    for (u8* chroma : {cells.u(), cells.v()}) add_noise(chroma, cells.count(), sigma, random);
  }
}

}  // namespace edgeface
