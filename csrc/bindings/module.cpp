// edgeface._core: everything that detection needs.
#include "bindings/arrays.hpp"
#include "simd/kernels.hpp"
#include "threads/thread_pool.hpp"

namespace edgeface {
namespace {

void run_python_in_parallel(int job_count, int thread_count, const py::function& function) {
  call_without_gil([&] {
    run_in_parallel(job_count, thread_count, [&](JobQueue& jobs) {
      int job;
      if (!jobs.try_pop(job)) return;
      const py::gil_scoped_acquire acquire;
      do function(job);
      while (jobs.try_pop(job));
    });
  });
}

}  // namespace
}  // namespace edgeface

PYBIND11_MODULE(_core, module) {
  using namespace edgeface;
  module.attr("SOURCE_DIGEST") = EDGEFACE_SOURCES;
  module.def("get_simd_path", [] { return get_kernels().name; });
  module.def("get_simd_paths", [] {
    std::vector<std::string> names;
    for (auto table = get_supported_kernels(); *table; ++table) names.push_back((*table)->name);
    return names;
  });
  module.def("run_in_parallel", run_python_in_parallel, "job_count"_a, "thread_count"_a, "function"_a);
  bind_images(module);
  bind_boxes(module);
  bind_cascades(module);
  bind_networks(module);
  bind_templates(module);
  bind_tracking(module);
}
