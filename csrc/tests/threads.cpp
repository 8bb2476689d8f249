// Tests of the thread pool, which also run under ThreadSanitizer.
#include <numeric>
#include <stdexcept>
#include <thread>

#include "tests/check.hpp"
#include "threads/thread_pool.hpp"

namespace edgeface {
namespace {

// Returns whether nested run_in_parallel calls run every job exactly once.
bool run_nested_calls(int count, int thread_count) {
  std::vector<int> run_counts(std::size_t(count * count));
  run_in_parallel(count, thread_count, [&](JobQueue& rows) {
    for (int row; rows.try_pop(row);)
      run_in_parallel(count, thread_count, [&](JobQueue& cols) {
        for (int col; cols.try_pop(col);) ++run_counts[row * count + col];
      });
  });
  return std::count(run_counts.begin(), run_counts.end(), 1) == count * count;
}

}  // namespace

void test_thread_pool() {
  for (int count = 0; count < 12; ++count) {
    bool other_caller_passed = false;
    std::thread caller([&] { other_caller_passed = run_nested_calls(count, 3); });
    CHECK(run_nested_calls(count, 1 + count % 4));
    caller.join();
    CHECK(other_caller_passed);
  }

  // Each call waits for the other, which forces a second thread. Its exception must propagate to the caller.
  std::atomic<int> started{0};
  bool thrown = false;
  try {
    run_in_parallel(2, 2, [&, caller = std::this_thread::get_id()](JobQueue&) {
      for (++started; started < 2;) std::this_thread::yield();
      if (std::this_thread::get_id() != caller) throw std::runtime_error("failed");
    });
  } catch (const std::runtime_error&) {
    thrown = true;
  }
  CHECK(thrown);
}

}  // namespace edgeface
