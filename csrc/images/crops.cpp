#include "images/crops.hpp"

#include <stdexcept>

namespace edgeface {

void CropSpec::validate(const std::vector<Box>& boxes) const {
  if (!(face_size >= 1) || !(aspect_ratio > 0) || std::min(cols, rows) < 2 || std::max(cols, rows) > 128 ||
      (space_to_depth && (cols | rows) & 1))
    throw std::invalid_argument(
        "the crop size is out of range: cols and rows must be in [2, 128] (and even with space_to_depth), face_size at "
        "least 1 and aspect_ratio positive");
  for (const Box& box : boxes)
    if (!(box.size(aspect_ratio) > 0)) throw std::invalid_argument("a box is empty: its size must be positive");
}

CellGrid CropSpec::get_grid(const Box& box) const {
  const double step = box.size(aspect_ratio) / face_size;
  return {box.center_x() - cols * step, box.center_y() - rows * step, step, 0, 0, cols, rows};
}

std::array<int, 3> CropSpec::shape() const {
  return space_to_depth ? std::array{rows / 2, cols / 2, kSpaceToDepthChannels}
                        : std::array{rows, cols, kNetworkInputChannels};
}

void extract_network_crops(const Pyramid& pyramid, const Box* boxes, int box_count, CropSpec crop_spec, bool normalize,
                           u8* output) {
  const auto [rows, cols, channels] = crop_spec.shape();
  thread_local CellImage cells;  // keeps its buffers from call to call
  for (int i = 0; i < box_count; ++i) {
    cells.sample(pyramid, crop_spec.get_grid(boxes[i]));
    if (normalize) normalize_contrast(cells);
    (crop_spec.space_to_depth ? write_space_to_depth_input : write_network_input)(cells, output);
    output += rows * cols * channels;
  }
}

void extract_npd_patches(const Pyramid& pyramid, const std::vector<Box>& boxes, CropSpec crop_spec, u8* output) {
  CellImage cells;
  NpdPlanes planes;
  for (const Box& box : boxes) {
    CellGrid grid = crop_spec.get_grid(box);
    ++grid.cols, ++grid.rows;
    cells.sample(pyramid, grid);
    planes.compute(cells);
    planes.copy_features(output);
    output += get_patch_size(crop_spec.cols, crop_spec.rows);
  }
}

void extract_cells(const Pyramid& pyramid, const CellGrid& grid, u8* output) {
  CellImage cells;
  cells.sample(pyramid, grid);
  write_network_input(cells, output);
}

}  // namespace edgeface
