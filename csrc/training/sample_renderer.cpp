#include "training/sample_renderer.hpp"

#include <cmath>
#include <stdexcept>

#include "images/features.hpp"

namespace edgeface {

int SampleRenderer::get_sample_size() const {
  return input_format == InputFormat::kNpd ? get_patch_size(cols, rows) : cols * rows * kNetworkInputChannels;
}

void SampleRenderer::render(const u8* pixels, std::int64_t buffer_size, const std::vector<PackedImage>& images,
                            const std::vector<Pose>& poses, const std::vector<Occluder>& occluders, std::uint64_t seed,
                            u8* output) const {
  if (images.size() != poses.size() || images.size() != occluders.size() || std::min(cols, rows) < 2)
    throw std::invalid_argument(
        "there must be one pose and one occluder per image, and cols and rows must be at least 2");
  const bool is_npd = input_format == InputFormat::kNpd;
  Random random(seed);
  CellImage cells;
  NpdPlanes planes;
  cells.resize(cols + is_npd, rows + is_npd);
  for (std::size_t i = 0; i < images.size(); ++i, output += get_sample_size()) {
    const auto [offset, width, height, stride] = images[i];
    if (offset < 0 || stride < 0 || offset + (height - 1) * stride + 3 * width > buffer_size)
      throw std::invalid_argument("an image lies outside the pixel buffer");
    Pose pose = poses[i];
    if (is_npd) {  // the extra row and column are at the bottom and right
      pose.x += pose.step * (std::cos(pose.angle) * pose.scale_x - std::sin(pose.angle));
      pose.y += pose.step * (std::sin(pose.angle) * pose.scale_x + std::cos(pose.angle));
    }
    warp_affine({pixels + offset, int(width), int(height), std::ptrdiff_t(stride), 3, 1}, pose, cells);
    apply_occluder(occluders[i], pose, cells, random);
    apply_photometric_distortion(cells, probability_scale, random);
    if (is_npd) {
      planes.compute(cells);
      planes.copy_features(output);
    } else {
      if (input_format == InputFormat::kNormalized) normalize_contrast(cells);
      write_network_input(cells, output);
    }
  }
}

}  // namespace edgeface
