// The thread pool that all C++ and Python code in edgeface uses.
#pragma once

#include <atomic>
#include <functional>

namespace edgeface {

// A thread-safe queue of the job indices [0, job_count), in ascending order.
class JobQueue {
 public:
  explicit JobQueue(int job_count) : job_count_(job_count) {}
  bool try_pop(int& job) { return (job = next_job_++) < job_count_; }
  void cancel() { next_job_ = job_count_; }

 private:
  const int job_count_;
  std::atomic<int> next_job_{0};
};

// Runs function(jobs) on up to `thread_count` threads, including the caller's, and blocks until all return. The first
// exception cancels the remaining jobs and is rethrown. Calls may be nested and concurrent.
//
// Worker threads start on demand and then persist. A forked child process creates a new pool.
void run_in_parallel(int job_count, int thread_count, const std::function<void(JobQueue&)>& function);

}  // namespace edgeface
