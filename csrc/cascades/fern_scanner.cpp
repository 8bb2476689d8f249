#include "cascades/fern_scanner.hpp"

#include <cmath>
#include <mutex>
#include <tuple>

#include "images/features.hpp"
#include "threads/thread_pool.hpp"

namespace edgeface {
namespace {

constexpr int kDenseGroupCount = 5;
constexpr int kRepackGroups[] = {16, 48, INT32_MAX};  // fern groups after which survivors are repacked
constexpr int kBatchSize = 512;                       // patches per batch; a batch should fit in cache
constexpr int kTileCols = 256, kTileRows = 80;        // windows
// The number of cells by which a window may extend past the frame. Large faces get one more.
constexpr int kOverhangCols = 2, kOverhangRows = 3;
constexpr int kWindowsPerThread = 10'000;

// Appends the tiles of one scale. A tile's grid holds its windows' cells and their neighbors.
void add_tiles(const ImageView& frame, const Box& centers, double face_size, bool is_large,
               std::vector<CellGrid>& tiles) {
  const double step = face_size / kWindowFaceSize, cell = 2 * step;
  const auto get_window_range = [&](double begin, double end, int size, int window, int overhang) {
    const double last_index = std::max(std::ceil(size / cell) + overhang - window, 0.0);
    const auto get_window_index = [&](double center) {
      return int(std::clamp(std::ceil(center / cell - window / 2), double(-overhang), last_index + 1));
    };
    return std::pair(begin <= 0 ? -overhang : get_window_index(begin),
                     end >= size ? int(last_index) + 1 : get_window_index(end));
  };
  const auto [left, right] =
      get_window_range(centers.x1, centers.x2, frame.width, kWindowCols, kOverhangCols + is_large);
  const auto [top, bottom] =
      get_window_range(centers.y1, centers.y2, frame.height, kWindowRows, kOverhangRows + is_large);
  if (left >= right || top >= bottom) return;
  const auto compute_tile_size = [](int count, int max_size) { return (count - 1) / ((count - 1) / max_size + 1) + 1; };
  const int cols = compute_tile_size(right - left, kTileCols), rows = compute_tile_size(bottom - top, kTileRows);
  for (int row = top; row < bottom; row += rows)
    for (int col = left; col < right; col += cols)
      tiles.push_back({0, 0, step, col, row, std::min(cols, right - col) + kWindowCols,
                       std::min(rows, bottom - row) + kWindowRows});
}

std::vector<CellGrid> plan_tiles(const ImageView& frame, const std::vector<Region>& regions, ScaleSchedule schedule,
                                 float aspect_ratio) {
  if (!(schedule.first_face_size >= 1) || !(schedule.ratio >= 1.01) || !(schedule.large_face_size >= 1) ||
      !(std::abs(schedule.size_penalty) < 1e4))
    throw std::invalid_argument(
        "the scale schedule is out of range: face sizes must be at least 1, ratio at least 1.01 and |size_penalty| "
        "below 1e4");
  // A face can be larger than the frame, and its nearest scale can be larger than the face.
  const double max_face_size = 1.55 * std::min<double>(frame.height, float(frame.width) / aspect_ratio),
               size_tolerance = std::sqrt(schedule.ratio);
  std::vector<CellGrid> tiles;
  for (const Region& region : regions)
    for (double face_size = schedule.first_face_size;
         face_size <= std::min(max_face_size, region.max_face_size * size_tolerance); face_size *= schedule.ratio)
      if (face_size * size_tolerance > region.min_face_size)
        add_tiles(frame, region.box, face_size, face_size >= schedule.large_face_size, tiles);
  return tiles;
}

// Returns the first cell of `tile` whose window's face reaches the bottom of the frame.
int find_first_truncated_cell(const ImageView& frame, const CellGrid& tile) {
  const double center = (frame.height / tile.step - 0.52 * kWindowFaceSize) / 2;
  return int(std::clamp(std::ceil(center) - kWindowRows / 2 - tile.row, 0.0, double(tile.rows))) * tile.cols;
}

struct Window {
  int tile, cell, threshold_offset;
};

struct WindowDetection {
  Window window;
  Detection detection;
  std::vector<u8> patch;
};

}  // namespace

class FernScanner::Worker {
 public:
  Worker(const FernScanner& scanner, const std::vector<CellGrid>& tiles, ScaleSchedule schedule,
         const std::vector<std::int16_t>& rejection_thresholds, bool keep_patches)
      : scanner_(scanner),
        tiles_(tiles),
        schedule_(schedule),
        rejection_thresholds_(rejection_thresholds),
        keep_patches_(keep_patches) {
    patches_.reserve(kBatchSize * kPatchBytes);
  }

  void scan(const Pyramid& pyramid, int tile) {
    const CellGrid& grid = tiles_[tile];
    cells_.sample(pyramid, grid);
    planes_.compute(cells_);
    FernRange dense =
        scanner_.ferns_.get_range(0, std::min(kDenseGroupCount, group_count()), rejection_thresholds_.data());
    const auto feature_offsets = planes_.compute_feature_offsets();
    for (int i = 0; i < dense.group_count * kFernsPerThreshold * kFernDepth * 2; ++i)
      offsets_[i] = feature_offsets[dense.offsets[i] / kPatchOffsetUnit];
    dense.offsets = offsets_;
    // Rows are scanned as one line. Windows that wrap around the right edge are dropped afterward.
    const int count = (grid.rows - kWindowRows) * grid.cols - kWindowCols;
    const double face_size = grid.step * kWindowFaceSize;
    const int truncated_begin = face_size >= schedule_.large_face_size
                                    ? std::min(find_first_truncated_cell(pyramid.frame(), grid), count)
                                    : count;
    scan_cells(tile, dense, 0, truncated_begin, schedule_.compute_threshold_offset(face_size));
    const int truncated_side_count = face_size > pyramid.frame().height ? 2 : 1;
    scan_cells(tile, dense, truncated_begin, count, -truncated_side_count * schedule_.edge_bonus);
  }

  std::vector<WindowDetection> flush() {
    process_batch(true);
    return std::move(detections_);
  }

 private:
  int group_count() const { return int(rejection_thresholds_.size()); }
  u8* get_patch(int index) const { return patches_.data() + index * kPatchBytes; }

  // Scales share batches and therefore thresholds, so after the dense ferns the offset is subtracted from the scores.
  void scan_cells(int tile, FernRange dense, int begin, int end, int threshold_offset) {
    std::int16_t offset_thresholds[kDenseGroupCount];
    for (int group = 0; group < dense.group_count; ++group)
      offset_thresholds[group] = std::int16_t(rejection_thresholds_[group] + threshold_offset);
    dense.rejection_thresholds = offset_thresholds;
    const int cols = tiles_[tile].cols;
    ScoredWindow survivors[kBatchSize];
    for (int offset = begin; offset < end; offset += kBatchSize) {
      const int survivor_count =
          get_kernels().scan_dense(dense, planes_.data() + offset, std::min(kBatchSize, end - offset), survivors);
      for (int i = 0; i < survivor_count; ++i) {
        const int cell = offset + survivors[i].index;
        if (cell % cols >= cols - kWindowCols) continue;
        planes_.copy_patch(cell, get_patch(int(windows_.size())));
        survivors_.push_back({int(windows_.size()), std::int16_t(survivors[i].score - threshold_offset)});
        windows_.push_back({tile, cell, threshold_offset});
        if (windows_.size() == kBatchSize) process_batch(false);
      }
    }
  }

  // Runs the new windows through the first range of ferns. Its survivors stay at the front of the batch until there are
  // enough to fill the SIMD lanes for the later ranges.
  void process_batch(bool is_final) {
    run_groups(kDenseGroupCount, kRepackGroups[0], pending_count_);
    for (; pending_count_ < int(survivors_.size()); ++pending_count_) {
      ScoredWindow& survivor = survivors_[pending_count_];
      if (survivor.index != pending_count_)
        std::copy_n(get_patch(survivor.index), kPatchBytes, get_patch(pending_count_));
      windows_[pending_count_] = windows_[survivor.index];
      survivor.index = pending_count_;
    }
    if (is_final || pending_count_ > kBatchSize / 2) {
      for (std::size_t k = 1; k < std::size(kRepackGroups); ++k) run_groups(kRepackGroups[k - 1], kRepackGroups[k], 0);
      decode_survivors();
      survivors_.clear();
      pending_count_ = 0;
    }
    windows_.resize(std::size_t(pending_count_));
  }

  void run_groups(int begin, int end, int first_survivor) {
    if (begin >= group_count()) return;
    const FernRange ferns =
        scanner_.ferns_.get_range(begin, std::min(end, group_count()), rejection_thresholds_.data());
    const int survivor_count = get_kernels().scan_patches(ferns, get_patch(0), int(survivors_.size()) - first_survivor,
                                                          survivors_.data() + first_survivor);
    survivors_.resize(std::size_t(first_survivor + survivor_count));
  }

  void decode_survivors() {
    const auto& [x_regressor, y_regressor, size_regressor] = scanner_.box_regressors_;
    const FernRange ranges[] = {x_regressor.get_range_without_rejection(), y_regressor.get_range_without_rejection(),
                                size_regressor.get_range_without_rejection()};
    std::vector<int> box_deltas(3 * survivors_.size());
    get_kernels().sum_patches(ranges, 3, get_patch(0), survivors_.data(), int(survivors_.size()), box_deltas.data());
    for (std::size_t i = 0; i < survivors_.size(); ++i) {
      const Window window = windows_[survivors_[i].index];
      const CellGrid& grid = tiles_[window.tile];
      const auto get_delta = [&](int k) { return float(box_deltas[3 * i + k]) / kBoxDeltaUnit; };
      const float cell = float(2 * grid.step), face_size = float(kWindowFaceSize * grid.step);
      const float x = float(grid.col + window.cell % grid.cols + kWindowCols / 2) * cell + get_delta(0) * face_size;
      const float y = float(grid.row + window.cell / grid.cols + kWindowRows / 2) * cell + get_delta(1) * face_size;
      const float size = face_size * std::exp(std::clamp(get_delta(2), -1.f, 1.f));
      const u8* bytes = get_patch(survivors_[i].index);
      const Box box = Box::from_center(x, y, scanner_.aspect_ratio_ * size, size);
      const float score = float(survivors_[i].score + window.threshold_offset) / kScoreUnit;
      detections_.push_back({window, {box, score}, {bytes, bytes + (keep_patches_ ? kPatchBytes : 0)}});
    }
  }

  const FernScanner& scanner_;
  const std::vector<CellGrid>& tiles_;
  const ScaleSchedule schedule_;
  const std::vector<std::int16_t>& rejection_thresholds_;
  const bool keep_patches_;
  CellImage cells_;
  NpdPlanes planes_;
  std::uint32_t offsets_[kDenseGroupCount * kFernsPerThreshold * kFernDepth * 2];
  ScratchBuffer patches_;
  std::vector<Window> windows_;  // of each patch
  std::vector<ScoredWindow> survivors_;
  int pending_count_ = 0;
  std::vector<WindowDetection> detections_;
};

std::vector<Detection> FernScanner::scan(const Pyramid& pyramid, const std::vector<Region>& regions,
                                         ScaleSchedule schedule, const std::vector<std::int16_t>& rejection_thresholds,
                                         int thread_count, std::vector<u8>* patches) const {
  if (int(rejection_thresholds.size()) > ferns_.group_count())
    throw std::invalid_argument("there are more rejection_thresholds than groups of ferns");
  const std::vector<CellGrid> tiles = plan_tiles(pyramid.frame(), regions, schedule, aspect_ratio_);
  std::int64_t window_count = 0;
  for (const CellGrid& tile : tiles) window_count += tile.cols * tile.rows;
  const int useful_thread_count = int(std::min<std::int64_t>(thread_count, window_count / kWindowsPerThread));

  std::vector<WindowDetection> results;
  std::mutex mutex;
  run_in_parallel(int(tiles.size()), useful_thread_count, [&](JobQueue& jobs) {
    Worker worker(*this, tiles, schedule, rejection_thresholds, patches != nullptr);
    for (int tile; jobs.try_pop(tile);) worker.scan(pyramid, tile);
    std::vector<WindowDetection> worker_detections = worker.flush();
    const std::lock_guard lock(mutex);
    std::move(worker_detections.begin(), worker_detections.end(), std::back_inserter(results));
  });
  std::sort(results.begin(), results.end(), [](const WindowDetection& a, const WindowDetection& b) {
    return std::tie(a.window.tile, a.window.cell) < std::tie(b.window.tile, b.window.cell);
  });

  std::vector<Detection> detections;
  for (const WindowDetection& result : results) {
    detections.push_back(result.detection);
    if (patches) patches->insert(patches->end(), result.patch.begin(), result.patch.end());
  }
  return detections;
}

}  // namespace edgeface
