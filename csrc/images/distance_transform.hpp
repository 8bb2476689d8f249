#pragma once

namespace edgeface {

// Displacing a part by d cells from its root along one axis costs stiffness * (d - anchor)^2.
struct DeformationCost {
  float anchor, stiffness;
};

// The generalized distance transform of (rows, cols) part `scores`, in linear time. For each root position, writes the
// maximum of score minus deformation cost to `pooled` (rows, cols), and the (col, row) of that maximum to
// `part_positions` (rows, cols, 2).
void compute_distance_transform(const float* scores, int cols, int rows, DeformationCost cost_x, DeformationCost cost_y,
                                float* pooled, int* part_positions);

}  // namespace edgeface
