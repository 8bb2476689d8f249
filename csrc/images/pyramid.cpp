#include "images/pyramid.hpp"

#include <algorithm>
#include <stdexcept>

#include "images/row_reader.hpp"
#include "threads/thread_pool.hpp"

namespace edgeface {
namespace {

constexpr int kRowsPerJob = 128;                    // frame rows
constexpr std::int64_t kPixelsPerThread = 200'000;  // less work takes less time than waking a thread

int halve_size(int count) { return (count + 1) / 2; }

void downscale_plane(const Plane& source, const Plane& destination) {
  for (int y = 0; y < destination.height; ++y) {
    u8 *top = source.row(2 * y), *bottom = source.row(std::min(2 * y + 1, source.height - 1));
    top[source.width] = top[source.width - 1];
    bottom[source.width] = bottom[source.width - 1];
    get_kernels().downscale_2x(top, bottom, destination.width, destination.row(y));
  }
}

}  // namespace

Pyramid::Pyramid(ImageView frame, int first_octave, int thread_count, int last_octave, ContrastStretch contrast_stretch)
    : frame_(frame), contrast_stretch_(contrast_stretch), first_octave_(first_octave) {
  if (frame.width < 1 || frame.height < 1) throw std::invalid_argument("the frame has no pixels");
  if (first_octave != 0 && first_octave != 1) throw std::invalid_argument("first_octave must be 0 or 1");
  const auto create_plane = [](int width, int height) {
    return Plane{nullptr, width, height, std::size_t(width) / 64 * 64 + 64};
  };
  std::size_t byte_count = 0;
  for (int width = first_octave ? halve_size(frame.width) : frame.width,
           height = first_octave ? halve_size(frame.height) : frame.height;
       ; width = halve_size(width), height = halve_size(height)) {
    const Octave& octave =
        octaves_.emplace_back(Octave{create_plane(width, height), create_plane(halve_size(width), halve_size(height)),
                                     create_plane(halve_size(width), halve_size(height))});
    byte_count += octave.luma.stride * std::size_t(height) + 2 * octave.u.stride * std::size_t(halve_size(height));
    if (last_octave == kAllOctaves ? width == 1 && height == 1 : first_octave + int(octaves_.size()) > last_octave)
      break;
  }
  u8* next = buffer_.reserve(byte_count);
  for (Octave& octave : octaves_)
    for (Plane* plane : {&octave.luma, &octave.u, &octave.v}) {
      plane->data = next;
      next = plane->row(plane->height);
    }

  // Octave 1 is always converted from the frame, so its rounding is the same with and without octave 0.
  const int converted_octave_end = std::min(2, first_octave + int(octaves_.size()));
  const auto max_useful_threads = std::int64_t(frame.width) * frame.height / kPixelsPerThread;
  const int job_count = (frame.height - 1) / kRowsPerJob + 1;
  run_in_parallel(job_count, int(std::min<std::int64_t>(thread_count, max_useful_threads)), [&](JobQueue& jobs) {
    for (int job; jobs.try_pop(job);)
      for (int octave_index = first_octave; octave_index < converted_octave_end; ++octave_index)
        convert_rows(octave_index, job * kRowsPerJob >> (octave_index + 1),
                     (job + 1) * kRowsPerJob >> (octave_index + 1));
  });
  for (auto k = std::size_t(converted_octave_end - first_octave); k < octaves_.size(); ++k)
    for (Plane Octave::* plane : {&Octave::luma, &Octave::u, &Octave::v})
      downscale_plane(octaves_[k - 1].*plane, octaves_[k].*plane);
}

// Converts chroma rows [begin, end) of octave 0 or 1, and their luma rows, from the frame.
void Pyramid::convert_rows(int octave_index, int begin, int end) {
  const Kernels& kernels = get_kernels();
  const Octave& octave = (*this)[octave_index];
  const int width = octave.luma.width;
  const std::size_t stride = get_padded_size(std::size_t(width));
  RowReader reader(frame_);
  ScratchBuffer buffer;
  buffer.reserve(9 * stride);
  const auto get_channel_row = [&](int row, int channel) {
    return buffer.data() + std::size_t(3 * row + channel) * stride;
  };
  for (int y = begin; y < std::min(end, octave.u.height); ++y) {
    for (int k = 0; k < 2; ++k) {
      const int row = std::min(2 * y + k, octave.luma.height - 1);
      kernels.split_channels(reader.read_mean_row(row << octave_index, (row << octave_index) + octave_index),
                             reader.pixel_size(), octave_index, width, get_channel_row(k, 0), get_channel_row(k, 1),
                             get_channel_row(k, 2));
      for (int c = 0; c < 3; ++c) contrast_stretch_.apply(reader.channel(c), get_channel_row(k, c), width);
      kernels.compute_luma(get_channel_row(k, 0), get_channel_row(k, 1), get_channel_row(k, 2), width,
                           octave.luma.row(row));
      for (int c = 0; c < 3; ++c) get_channel_row(k, c)[width] = get_channel_row(k, c)[width - 1];
    }
    for (int c = 0; c < 3; ++c)
      kernels.downscale_2x(get_channel_row(0, c), get_channel_row(1, c), octave.u.width, get_channel_row(2, c));
    kernels.compute_chroma(get_channel_row(2, 0), get_channel_row(2, 1), get_channel_row(2, 2), octave.u.width,
                           octave.u.row(y), octave.v.row(y));
  }
}

int Pyramid::select_octave(double step) const {
  int octave_index = 0;
  const int longest_side = std::max(frame_.width, frame_.height);
  for (; step >= 2 && (longest_side - 1) >> octave_index; step /= 2) ++octave_index;
  return octave_index;
}

}  // namespace edgeface
