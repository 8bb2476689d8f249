#include "tracking/appearance.hpp"

#include <cmath>

#include "tracking/pixel_access.hpp"

namespace edgeface {
namespace {

// Three columns of samples. Both fields are in face sizes, and `top_offset` is measured from the face's center.
struct SampleLayout {
  float spacing, top_offset;
};
constexpr SampleLayout kHeadLayout{0.21f, -0.46f}, kBodyLayout{0.42f, 1.05f};

constexpr int kDarkOffset = 16;  // added before the logarithm, which would amplify the noise of dark pixels
constexpr float kDistanceScale = 0.3f;
constexpr float kMaxSampleDifference = 3 * kDistanceScale;  // limits the effect of a few occluded samples
constexpr float kExposureCompensation = 0.7f, kChromaWeight = 1.5f, kHeadOnlyPenalty = 1.5f;
constexpr float kUpdateRate = 0.2f;

}  // namespace

Appearance::Appearance(const ImageView& frame, const Box& face) {
  const float size = face.size();
  for (int i = 0; i < kHeadSampleCount + kBodySampleCount; ++i) {
    const bool is_head = i < kHeadSampleCount;
    const SampleLayout& layout = is_head ? kHeadLayout : kBodyLayout;
    const float spacing = size * layout.spacing;
    const float row = float((is_head ? i : i - kHeadSampleCount) / 3);
    const float x = face.center_x() + float(i % 3 - 1) * spacing;
    const float y = face.center_y() + size * layout.top_offset + row * spacing;
    float sums[3] = {};
    for (int k = 0; k < 9; ++k) {
      const u8* pixel = get_pixel(frame, x + float(k % 3 - 1) * spacing / 3, y + float(k / 3 - 1) * spacing / 3);
      for (int c = 0; c < 3; ++c) sums[c] += float(pixel[c * frame.channel_stride] + kDarkOffset);
    }
    const bool is_visible = x >= 0 && y >= 0 && x < float(frame.width) && y < float(frame.height);
    samples_[i] = {std::log(sums[1]), std::log(sums[0] / sums[1]), std::log(sums[2] / sums[1]), is_visible};
  }
}

float Appearance::compute_distance(const Appearance& other) const {
  // The body samples may show a desk or another person, so a close match of the head alone is sufficient.
  return std::min(compute_distance(other, kHeadSampleCount + kBodySampleCount),
                  kHeadOnlyPenalty * compute_distance(other, kHeadSampleCount));
}

float Appearance::compute_distance(const Appearance& other, int sample_count) const {
  // An exposure change shifts all log intensities equally, so most of the mean shift is discounted.
  float exposure = 0, count = 0;
  for (int i = 0; i < sample_count; ++i)
    if (samples_[i].is_visible && other.samples_[i].is_visible)
      exposure += samples_[i].log_green - other.samples_[i].log_green, ++count;
  exposure /= std::max(count, 1.f);
  float sum = 0, weight_sum = 0;
  for (int i = 0; i < sample_count; ++i) {
    const ColorSample &a = samples_[i], &b = other.samples_[i];
    const float weight = !a.is_visible || !b.is_visible ? 0 : i < kHeadSampleCount ? 1 : 2;
    const float luma_difference = std::abs(a.log_green - b.log_green - kExposureCompensation * exposure);
    const float chroma_difference =
        std::abs(a.log_red_ratio - b.log_red_ratio) + std::abs(a.log_blue_ratio - b.log_blue_ratio);
    const float difference = luma_difference + kChromaWeight * chroma_difference;
    sum += weight * std::min(difference, kMaxSampleDifference);
    weight_sum += weight;
  }
  return weight_sum > 0 ? sum / weight_sum / kDistanceScale : 1;
}

void Appearance::update(const Appearance& observed) {
  const float rate = compute_distance(observed) < 1 ? kUpdateRate : kUpdateRate / 4;  // a mismatch may be an occlusion
  for (std::size_t i = 0; i < samples_.size(); ++i) {
    ColorSample& sample = samples_[i];
    if (!sample.is_visible) sample = observed.samples_[i];
    for (float ColorSample::* component :
         {&ColorSample::log_green, &ColorSample::log_red_ratio, &ColorSample::log_blue_ratio})
      sample.*component +=
          observed.samples_[i].is_visible ? rate * (observed.samples_[i].*component - sample.*component) : 0;
  }
}

}  // namespace edgeface
