#pragma once

#include <vector>

#include "images/pyramid.hpp"

namespace edgeface {

// A rectangle of a lattice of cells laid over the frame. Cell (0, 0) starts at (x, y); a cell's pixels are `step`
// frame pixels wide. A cell has the same value in every rectangle that holds it.
struct CellGrid {
  double x, y, step;
  int col, row, cols, rows;
};

// A resampled image stored as cells: 2x2 luma pixels that share one chroma sample. Rows have no padding.
class CellImage {
 public:
  void resize(int cols, int rows);

  // Resizes to `grid` and samples bilinearly from the nearest larger octave, replicating the frame's border.
  void sample(const Pyramid& pyramid, const CellGrid& grid);

  int cols() const { return cols_; }
  int rows() const { return rows_; }
  int count() const { return cols_ * rows_; }
  u8* even() const { return buffer_.data(); }  // the luma rows 0, 2, 4..., each 2 * cols() long
  u8* odd() const { return even() + 2 * stride_; }
  u8* u() const { return even() + 4 * stride_; }
  u8* v() const { return even() + 5 * stride_; }
  u8* luma_row(int y) const { return (y & 1 ? odd() : even()) + y / 2 * 2 * cols_; }

 private:
  void sample_octave(const Octave& octave, int octave_index, const CellGrid& grid, int left, int top);

  int cols_ = 0, rows_ = 0;
  std::size_t stride_ = 0;
  ScratchBuffer buffer_;
  std::vector<ColumnTaps> taps_;
  std::vector<RowTap> row_taps_;
};

}  // namespace edgeface
