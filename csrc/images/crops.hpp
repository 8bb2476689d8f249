// Extraction of the inputs of the networks and the deep trees from a pyramid.
#pragma once

#include "images/features.hpp"

namespace edgeface {

// A crop of cols x rows cells, centered on a box and scaled so that the face is `face_size` pixels tall.
struct CropSpec {
  double face_size;
  int cols, rows;
  float aspect_ratio;
  bool space_to_depth = false;  // selects the layout of `write_space_to_depth_input`

  // Throws std::invalid_argument if a field is out of range or a box is empty.
  void validate(const std::vector<Box>& boxes) const;
  CellGrid get_grid(const Box& box) const;
  // The (height, width, channels) of the network input.
  std::array<int, 3> shape() const;
};

// Writes one uint8 input of crop_spec.shape() per xyxy box. `normalize` applies `normalize_contrast` to each crop.
void extract_network_crops(const Pyramid& pyramid, const Box* boxes, int box_count, CropSpec crop_spec, bool normalize,
                           u8* output);

// Writes get_patch_size(cols, rows) bytes of NPD features per xyxy box.
void extract_npd_patches(const Pyramid& pyramid, const std::vector<Box>& boxes, CropSpec crop_spec, u8* output);

// Writes the cells of `grid` as (rows, cols, kNetworkInputChannels) uint8.
void extract_cells(const Pyramid& pyramid, const CellGrid& grid, u8* output);

}  // namespace edgeface
