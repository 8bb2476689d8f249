#include "threads/thread_pool.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

namespace edgeface {
namespace {

// A frame's stages start within this interval of each other, and waking a thread costs a large fraction of a stage.
constexpr std::chrono::microseconds kSpinWaitDuration{1000};

struct Task {
  JobQueue jobs;
  const std::function<void(JobQueue&)>& function;
  std::atomic<int> active_worker_count{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error{};

  void execute() {
    try {
      function(jobs);
    } catch (...) {
      jobs.cancel();
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

class ThreadPool {
 public:
  // Never destroyed: its threads may outlive main, and after a fork its mutex may be locked by a thread that no longer
  // exists.
  static ThreadPool& get_instance() {
    static std::atomic<ThreadPool*> current{nullptr};
    ThreadPool* pool = current;
    if (pool && pool->process_id_ == getpid()) return *pool;
    auto new_pool = std::make_unique<ThreadPool>();
    return current.compare_exchange_strong(pool, new_pool.get()) ? *new_pool.release() : *pool;
  }

  void run_task(Task& task, int worker_count) {
    {
      const std::lock_guard lock(mutex_);
      task_queue_.insert(task_queue_.end(), std::size_t(worker_count), &task);
      queue_size_ = int(task_queue_.size());
      try {
        for (; idle_count_ < queue_size_; ++idle_count_) std::thread(&ThreadPool::run_worker_loop, this).detach();
      } catch (const std::system_error&) {  // the existing threads run all jobs
      }
    }
    for (int i = 0; i < worker_count; ++i) task_available_.notify_one();
    task.execute();
    std::unique_lock lock(mutex_);
    task_queue_.erase(std::remove(task_queue_.begin(), task_queue_.end(), &task), task_queue_.end());
    queue_size_ = int(task_queue_.size());
    spin_then_wait(lock, worker_finished_, [&] { return task.active_worker_count == 0; });
  }

 private:
  template <class Predicate>
  static void spin_then_wait(std::unique_lock<std::mutex>& lock, std::condition_variable& condition,
                             Predicate is_ready) {
    lock.unlock();
    const auto deadline = std::chrono::steady_clock::now() + kSpinWaitDuration;
    while (!(is_ready() && lock.try_lock()) && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    if (!lock) lock.lock();
    condition.wait(lock, is_ready);
  }

  void run_worker_loop() {
    for (std::unique_lock lock(mutex_);;) {
      spin_then_wait(lock, task_available_, [&] { return queue_size_ > 0; });
      Task& task = *task_queue_.front();
      task_queue_.pop_front();
      --queue_size_, --idle_count_, ++task.active_worker_count;
      lock.unlock();
      task.execute();
      lock.lock();
      ++idle_count_, --task.active_worker_count;
      worker_finished_.notify_all();
    }
  }

  const pid_t process_id_ = getpid();
  std::mutex mutex_;
  std::condition_variable task_available_, worker_finished_;
  std::deque<Task*> task_queue_;
  std::atomic<int> queue_size_{0};  // task_queue_.size(), readable without the mutex
  int idle_count_ = 0;
};

}  // namespace

void run_in_parallel(int job_count, int thread_count, const std::function<void(JobQueue&)>& function) {
  Task task{JobQueue(job_count), function};
  if (const int worker_count = std::min(thread_count, job_count) - 1; worker_count > 0)
    ThreadPool::get_instance().run_task(task, worker_count);
  else
    return function(task.jobs);
  if (task.error) std::rethrow_exception(task.error);
}

}  // namespace edgeface
