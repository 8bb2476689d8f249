#include <numeric>

#include "bindings/arrays.hpp"
#include "images/crops.hpp"
#include "images/integral.hpp"
#include "images/thumbnail.hpp"
#include "images/yuv.hpp"

namespace edgeface {
namespace {

Array<u8> extract_network_crop_array(const Pyramid& pyramid, const Array<float>& boxes, const CropSpec& crop_spec,
                                     bool normalize) {
  const auto parsed_boxes = copy_rows<Box>(boxes);
  crop_spec.validate(parsed_boxes);
  const auto [rows, cols, channels] = crop_spec.shape();
  Array<u8> crops({int(parsed_boxes.size()), rows, cols, channels});
  call_without_gil([&] {
    extract_network_crops(pyramid, parsed_boxes.data(), int(parsed_boxes.size()), crop_spec, normalize,
                          crops.mutable_data());
  });
  return crops;
}

Array<u8> extract_npd_patch_array(const Pyramid& pyramid, const Array<float>& boxes, const CropSpec& crop_spec) {
  const auto parsed_boxes = copy_rows<Box>(boxes);
  crop_spec.validate(parsed_boxes);
  Array<u8> crops({int(parsed_boxes.size()), get_patch_size(crop_spec.cols, crop_spec.rows)});
  call_without_gil([&] { extract_npd_patches(pyramid, parsed_boxes, crop_spec, crops.mutable_data()); });
  return crops;
}

// Returns a rectangle of the cell lattice whose origin is the frame's top left corner.
Array<u8> extract_cell_array(const Pyramid& pyramid, double step, int col, int row, int cols, int rows) {
  require(step > 0.01 && step < 1e7 && std::min(cols, rows) >= 1 && std::max(cols, rows) <= 4096,
          "the tile is out of range: step must be in (0.01, 1e7), and cols and rows in [1, 4096]");
  Array<u8> tile({rows, cols, kNetworkInputChannels});
  call_without_gil([&] { extract_cells(pyramid, {0, 0, step, col, row, cols, rows}, tile.mutable_data()); });
  return tile;
}

Array<u8> convert_yuv_arrays(const Pixels& y, const Pixels& u, const Pixels& v, double red_weight, double blue_weight,
                             bool full_range) {
  const ImageView luma = to_image_view(y), u_plane = to_image_view(u), v_plane = to_image_view(v);
  Array<u8> rgb({luma.height, luma.width, 3});
  call_without_gil([&] {
    convert_yuv_to_rgb(luma, u_plane, v_plane, build_yuv_matrix(red_weight, blue_weight, full_range),
                       rgb.mutable_data());
  });
  return rgb;
}

Array<float> compute_thumbnail_array(const Pixels& pixels) {
  const Thumbnail values = pixels.size() ? compute_thumbnail(to_image_view(pixels)) : Thumbnail{};
  return Array<float>(py::ssize_t(values.size()), values.data());
}

// Returns the (3, 256) output value for each channel and input value.
Array<u8> get_lookup_table(const ContrastStretch& contrast_stretch) {
  Array<u8> table({3, 256});
  for (int channel = 0; channel < 3; ++channel) {
    std::iota(table.mutable_data(channel), table.mutable_data(channel) + 256, 0);
    contrast_stretch.apply(channel, table.mutable_data(channel), 256);
  }
  return table;
}

template <class Value, class Sum>
Array<Sum> compute_integral_array(const Array<Value>& values) {
  require(values.ndim() == 2, "an integral image needs one channel: pass a (height, width) array");
  Array<Sum> sums({values.shape(0) + 1, values.shape(1) + 1});
  call_without_gil([&] {
    compute_integral_image(values.data(), std::size_t(values.shape(1)), std::size_t(values.shape(0)),
                           sums.mutable_data());
  });
  return sums;
}

}  // namespace

void bind_images(py::module_& module) {
  module.attr("NETWORK_INPUT_CHANNELS") = kNetworkInputChannels;
  py::class_<CropSpec>(module, "CropSpec")
      .def(py::init<double, int, int, float, bool>(), "face_size"_a, "cols"_a, "rows"_a, "aspect_ratio"_a,
           "space_to_depth"_a = false)
      .def_property_readonly("shape", &CropSpec::shape);
  py::class_<ContrastStretch>(module, "ContrastStretch")
      .def(py::init([](const Pixels& pixels) { return ContrastStretch::estimate(to_image_view(pixels)); }),
           "pixels"_a.noconvert())
      .def_readonly("is_needed", &ContrastStretch::is_needed)
      .def("get_lookup_table", get_lookup_table);
  py::class_<Pyramid>(module, "Pyramid")
      .def(py::init([](const Pixels& pixels, int first_octave, int thread_count,
                       const std::optional<ContrastStretch>& contrast_stretch) {
             const ImageView view = to_image_view(pixels);
             return call_without_gil([&] {
               return Pyramid(view, first_octave, thread_count, Pyramid::kAllOctaves,
                              contrast_stretch.value_or(ContrastStretch{}));
             });
           }),
           "pixels"_a.noconvert(), "first_octave"_a = 1, "thread_count"_a = 1, "contrast_stretch"_a = py::none(),
           py::keep_alive<1, 2>())
      .def_static(
          "create_lazy",
          [](const Pixels& pixels, const std::optional<ContrastStretch>& contrast_stretch) {
            return Pyramid(to_image_view(pixels), contrast_stretch.value_or(ContrastStretch{}));
          },
          "pixels"_a.noconvert(), "contrast_stretch"_a, py::keep_alive<0, 1>())
      .def("extract_network_crops", extract_network_crop_array, "boxes"_a, "crop_spec"_a, "normalize"_a = true)
      .def("extract_cells", extract_cell_array, "step"_a, "col"_a, "row"_a, "cols"_a, "rows"_a)
      .def("extract_npd_patches", extract_npd_patch_array, "boxes"_a, "crop_spec"_a);
  module.def("get_patch_size", get_patch_size, "cols"_a, "rows"_a);
  module.def("convert_yuv_to_rgb", convert_yuv_arrays, "y"_a, "u"_a, "v"_a, "red_weight"_a, "blue_weight"_a,
             "full_range"_a);
  module.def("compute_thumbnail", compute_thumbnail_array, "pixels"_a);
  module.def("compute_integral_uint8", compute_integral_array<u8, std::int64_t>, "values"_a);
  module.def("compute_integral_float64", compute_integral_array<double, double>, "values"_a);
}

}  // namespace edgeface
