// edgeface._training: what only the trainers need.
#include <map>
#include <numeric>

#include "bindings/arrays.hpp"
#include "images/features.hpp"
#include "images/hog.hpp"
#include "training/sample_renderer.hpp"
#include "training/split_search.hpp"

namespace edgeface {
namespace {

Array<u8> render_samples(const Array<u8>& pixels, const Array<std::int64_t>& images, const Array<float>& poses,
                         const Array<float>& occluders, int cols, int rows, const std::string& input_format,
                         float probability_scale, std::uint64_t seed) {
  const std::map<std::string, InputFormat> input_formats{
      {"cells", InputFormat::kCells}, {"evened", InputFormat::kNormalized}, {"npd", InputFormat::kNpd}};
  const SampleRenderer renderer{cols, rows, input_formats.at(input_format), probability_scale};
  const auto parsed_images = copy_rows<PackedImage>(images);
  const auto parsed_poses = copy_rows<Pose>(poses);
  const auto parsed_occluders = copy_rows<Occluder>(occluders);
  Array<u8> samples({int(parsed_images.size()), renderer.get_sample_size()});
  call_without_gil([&] {
    renderer.render(pixels.data(), pixels.size(), parsed_images, parsed_poses, parsed_occluders, seed,
                    samples.mutable_data());
  });
  return samples;
}

void validate_rows(const Array<u8>& rows) {
  require(rows.ndim() == 2 && rows.shape(1) % 16 == 0, "feature rows must be a multiple of 16 bytes long");
}

Array<int> grow_tree_array(const Array<u8>& rows, const Array<std::int64_t>& row_indices, int cols, int plane_rows,
                           std::vector<int> families, int depth, bool oblivious, int candidate_count,
                           std::uint64_t seed) {
  validate_rows(rows);
  const auto indices = copy_rows<std::int64_t>(row_indices);
  for (const auto index : indices)
    require(index >= 0 && index < rows.shape(0), "a value of row_indices is out of range");
  require(indices.size() >= 2 && cols * plane_rows * py::ssize_t(families.size()) < rows.shape(1) &&
              depth <= (oblivious ? kFernDepth : 12),
          "row_indices needs at least 2 values, the feature planes must fit in a row, and depth must be at most 12 (6 "
          "if oblivious)");
  const FeatureLayout layout{cols, plane_rows, std::move(families)};
  return to_array<int>(
      grow_tree(rows.data(), int(rows.shape(1)), indices, layout, depth, oblivious, candidate_count, seed));
}

Array<u8> transpose_features(const Array<u8>& rows) {
  validate_rows(rows);
  std::vector<std::int64_t> row_indices(std::size_t(rows.shape(0)));
  std::iota(row_indices.begin(), row_indices.end(), 0);
  Array<u8> columns({rows.shape(1), rows.shape(0)});
  gather_columns(rows.data(), int(rows.shape(1)), row_indices, columns.mutable_data(), row_indices.size());
  return columns;
}

Array<float> compute_hog_features(const Array<u8>& windows) {
  constexpr int kWindowSize = 2 * kHogSpan;
  require(windows.ndim() == 2 && windows.shape(1) == kWindowSize * kWindowSize * kNetworkInputChannels,
          "the windows have the wrong shape");
  Array<float> values({int(windows.shape(0)), kHogFeatures});
  for (py::ssize_t i = 0; i < windows.shape(0); ++i)
    HogFeatures(windows.data(i), kWindowSize, kWindowSize).compute_descriptor(values.mutable_data(i));
  return values;
}

}  // namespace
}  // namespace edgeface

PYBIND11_MODULE(_training, module) {
  using namespace edgeface;
  module.def("render_samples", render_samples, "pixels"_a, "images"_a, "poses"_a, "occluders"_a, "cols"_a, "rows"_a,
             "input_format"_a, "probability_scale"_a, "seed"_a);
  module.def("grow_tree", grow_tree_array, "rows"_a, "row_indices"_a, "plane_cols"_a, "plane_rows"_a, "families"_a,
             "depth"_a, "oblivious"_a, "candidate_count"_a, "seed"_a);
  module.def("transpose_features", transpose_features, "rows"_a);
  module.def("compute_hog_features", compute_hog_features, "windows"_a);
}
