cmake_minimum_required(VERSION 3.18)
project(edgeface LANGUAGES CXX)

option(EDGEFACE_PYTHON "Build the Python module" ON)
option(EDGEFACE_TESTS "Build the C++ tests" OFF)
option(EDGEFACE_EMULATE_VNNI "Also test the AVX-512 and AVX-VNNI kernels on an AVX2 CPU, with SIMDe" OFF)
option(EDGEFACE_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "edgeface uses GCC's vector extensions: build it with GCC or Clang")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
include_directories(csrc)
# Fused multiply-adds would make ARM's boxes differ from x86's.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-math-errno -fno-trapping-math $<$<BOOL:${EDGEFACE_WERROR}>:-Werror>)

# Ninja runs one compiler for each 500 MB of memory, and at least one. Make runs one at a time by default.
cmake_host_system_information(RESULT host_memory_mb QUERY TOTAL_PHYSICAL_MEMORY)
set(EDGEFACE_BUILD_MEMORY_MB ${host_memory_mb} CACHE STRING "The memory that the build may use")
math(EXPR compile_job_count "${EDGEFACE_BUILD_MEMORY_MB} / 500")
if(compile_job_count LESS 1)
  set(compile_job_count 1)
endif()
set_property(GLOBAL PROPERTY JOB_POOLS compilers=${compile_job_count})
set(CMAKE_JOB_POOL_COMPILE compilers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND EDGEFACE_BUILD_MEMORY_MB LESS 1000)
  # More frequent garbage collection in the compiler trades build time for peak memory.
  add_compile_options(--param=ggc-min-expand=10 --param=ggc-min-heapsize=32768)
endif()

find_package(Threads REQUIRED)
add_library(core STATIC
  csrc/boxes/box_decoder.cpp
  csrc/boxes/mean_shift_nms.cpp
  csrc/boxes/nms.cpp
  csrc/boxes/score_map.cpp
  csrc/cascades/fern_proposer.cpp
  csrc/cascades/fern_scanner.cpp
  csrc/cascades/ferns.cpp
  csrc/cascades/forest.cpp
  csrc/cascades/rectangle_features.cpp
  csrc/images/cells.cpp
  csrc/images/contrast_stretch.cpp
  csrc/images/crops.cpp
  csrc/images/distance_transform.cpp
  csrc/images/features.cpp
  csrc/images/gradients.cpp
  csrc/images/hog.cpp
  csrc/images/integral_channels.cpp
  csrc/images/pyramid.cpp
  csrc/images/thumbnail.cpp
  csrc/images/yuv.cpp
  csrc/networks/layers.cpp
  csrc/networks/native_network.cpp
  csrc/networks/packed_filter.cpp
  csrc/networks/verification.cpp
  csrc/simd/dispatch.cpp
  csrc/threads/scratch_buffer.cpp
  csrc/threads/thread_pool.cpp
  csrc/tracking/appearance.cpp
  csrc/tracking/face_quality.cpp
  csrc/tracking/motion_detector.cpp
  csrc/tracking/template_matching.cpp
  csrc/tracking/track_set.cpp
  csrc/tracking/tracker.cpp)
target_link_libraries(core PUBLIC Threads::Threads)
add_library(training STATIC csrc/training/augment.cpp csrc/training/split_search.cpp csrc/training/sample_renderer.cpp)
target_link_libraries(training PUBLIC core)

# Compiles the kernel table `name` into `target`, with the remaining arguments as compiler options.
function(compile_kernels target name)
  add_library(${name} OBJECT csrc/simd/kernels.cpp)
  target_compile_definitions(${name} PRIVATE EDGEFACE_TABLE=${name}_kernels EDGEFACE_NAME="${name}")
  target_compile_options(${name} PRIVATE ${ARGN})
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

# Adds a SIMD path, which simd/dispatch.cpp selects at run time if the CPU supports it.
function(add_simd_path name)
  compile_kernels(core ${name} ${ARGN})
  string(TOUPPER ${name} upper_name)
  set_property(SOURCE csrc/simd/dispatch.cpp APPEND PROPERTY COMPILE_DEFINITIONS EDGEFACE_HAS_${upper_name})
  set(simd_paths ${simd_paths} ${name} PARENT_SCOPE)
endfunction()

# Adds a SIMD path only if its compiler options define `feature_macro`, which they do not in older compilers.
include(CheckCXXSymbolExists)
function(add_optional_simd_path name feature_macro)
  list(JOIN ARGN " " CMAKE_REQUIRED_FLAGS)
  check_cxx_symbol_exists(${feature_macro} "" COMPILER_SUPPORTS_${name})
  if(COMPILER_SUPPORTS_${name})
    add_simd_path(${name} ${ARGN})
    set(simd_paths ${simd_paths} PARENT_SCOPE)
  endif()
endfunction()

# The compiler knows the target; CMAKE_SYSTEM_PROCESSOR says aarch64 on a 32-bit system with a 64-bit kernel.
check_cxx_symbol_exists(__x86_64__ "" TARGET_X86)
check_cxx_symbol_exists(__aarch64__ "" TARGET_ARM64)
check_cxx_symbol_exists(__arm__ "" TARGET_ARM32)
add_simd_path(plain -DEDGEFACE_PLAIN -fno-tree-vectorize)
if(TARGET_X86)
  add_simd_path(sse4 -msse4.1 -mpopcnt)
  add_simd_path(avx2 -mavx2 -mpopcnt)
  add_optional_simd_path(avxvnni __AVXVNNI__ -mavx2 -mavxvnni -mpopcnt)
  add_simd_path(avx512 -mavx512bw -mavx512vl -mavx512vbmi -mavx512vpopcntdq -mavx512vnni -mpopcnt -mprefer-vector-width=512)
elseif(TARGET_ARM64)
  add_simd_path(neon)
  add_optional_simd_path(dotprod __ARM_FEATURE_DOTPROD -march=armv8.2-a+dotprod)
elseif(TARGET_ARM32)
  set(neon_options -march=armv7-a -mfpu=neon)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # 32-bit NEON flushes denormal floats to zero, so GCC uses it for floats only with -funsafe-math-optimizations. The
    # other options take back the parts of that one which would change results.
    list(APPEND neon_options -funsafe-math-optimizations -fno-associative-math -fno-reciprocal-math -fsigned-zeros)
  endif()
  add_optional_simd_path(neon __ARM_NEON ${neon_options})
endif()

if(EDGEFACE_PYTHON)
  set(PYBIND11_FINDPYTHON ON)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_core NO_EXTRAS
    csrc/bindings/boxes.cpp
    csrc/bindings/cascades.cpp
    csrc/bindings/images.cpp
    csrc/bindings/module.cpp
    csrc/bindings/networks.cpp
    csrc/bindings/templates.cpp
    csrc/bindings/tracking.cpp)
  target_link_libraries(_core PRIVATE core)
  pybind11_add_module(_training NO_EXTRAS csrc/bindings/training.cpp)
  target_link_libraries(_training PRIVATE training)
  # The bindings only convert arguments, and optimizing pybind11's templates is slow.
  target_compile_options(_core PRIVATE -Og)
  target_compile_options(_training PRIVATE -Og)

  # tests/conftest.py rejects a core whose digest is not that of the checkout's sources.
  file(GLOB sources CONFIGURE_DEPENDS csrc/*/*.cpp csrc/*/*.hpp)
  list(FILTER sources EXCLUDE REGEX "/csrc/tests/[^/]*$")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
  foreach(source "${CMAKE_CURRENT_LIST_FILE}" ${sources})
    file(SHA256 "${source}" digest)
    list(APPEND digests ${digest})
  endforeach()
  list(SORT digests)
  string(SHA256 digest "${digests}")
  set_source_files_properties(csrc/bindings/module.cpp PROPERTIES COMPILE_DEFINITIONS EDGEFACE_SOURCES="${digest}")

  install(TARGETS _core _training DESTINATION edgeface)
  install(DIRECTORY models DESTINATION edgeface)
endif()

if(EDGEFACE_TESTS)
  add_executable(core_tests
    csrc/tests/allocations.cpp
    csrc/tests/components.cpp
    csrc/tests/convolutions.cpp
    csrc/tests/kernels.cpp
    csrc/tests/main.cpp
    csrc/tests/networks.cpp
    csrc/tests/pipeline.cpp
    csrc/tests/random_graph.cpp
    csrc/tests/threads.cpp)
  target_link_libraries(core_tests PRIVATE training)
  if(EDGEFACE_EMULATE_VNNI)
    set(emulation_options -mavx2 -mpopcnt -Wno-psabi -include tests/emulated_intrinsics.hpp)
    compile_kernels(core_tests emulated_avxvnni ${emulation_options})
    compile_kernels(core_tests emulated_avx512 ${emulation_options} -DEDGEFACE_EMULATE_AVX512)
    set_property(SOURCE csrc/tests/main.cpp APPEND PROPERTY COMPILE_DEFINITIONS EDGEFACE_EMULATE_VNNI)
  endif()

  # COMMAND names the target, so CTest prepends CMAKE_CROSSCOMPILING_EMULATOR. The groups are those of tests/main.cpp.
  enable_testing()
  foreach(group kernels convolutions networks invalid_networks allocations
                thread_pool box_decoder tracker yuv_conversion sample_renderer grow_tree)
    add_test(NAME ${group} COMMAND core_tests ${group})
  endforeach()
  foreach(path ${simd_paths})
    add_test(NAME pipeline_${path} COMMAND core_tests pipeline)
    set_tests_properties(pipeline_${path} PROPERTIES ENVIRONMENT EDGEFACE_SIMD=${path} SKIP_RETURN_CODE 77)
  endforeach()
endif()
