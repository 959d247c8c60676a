// The threads of one native call, and the barrier between their phases.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "operands.h"

namespace iwae {

struct alignas(128) Arrivals {
  std::atomic<uint64_t> count{0};
};

// Spins for a few microseconds, then gives the core away, so that runs which share a machine do not starve each other.
template <class Ready>
void wait_until(Ready ready) {
  for (int64_t tries = 0; !ready(); ++tries) {
    if (tries < 400) {
      pause();
    } else if (tries < 1000) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
}

struct Worker {
  int index = 0, count = 1;
  Arrivals* arrivals = nullptr;  // [count]
  uint64_t phase = 0;
  const Operands* operands = nullptr;  // its working space for products

  Range share(Range range, int granule = 1) const { return range.part(index, count, granule); }

  // The barrier has two halves, so that private work can hide the wait.
  void arrive() {
    if (count > 1) arrivals[index].count.store(++phase, std::memory_order_release);
  }
  void wait() const {
    for (int other = 0; other < count; ++other) {
      if (other != index) wait_until([&] { return arrivals[other].count.load(std::memory_order_acquire) >= phase; });
    }
  }
  void barrier() {
    arrive();
    wait();
  }
};

// Runs work(worker) on `threads` threads, or on as many as the system grants: the result is the same.
template <class Work>
void run_team(int threads, Work work) {
  std::vector<Arrivals> arrivals(threads);
  std::atomic<int> granted{0};
  auto member = [&](int index) {
    wait_until([&] { return granted.load() > 0; });
    FlushDenormals flush;
    Worker worker{index, granted.load(), arrivals.data()};
    work(worker);
  };
  std::vector<std::thread> others;
  others.reserve(threads);
  try {
    for (int index = 1; index < threads; ++index) others.emplace_back(member, index);
  } catch (const std::exception&) {
  }
  granted.store(int(others.size()) + 1);
  member(0);
  for (auto& thread : others) thread.join();
}

}  // namespace iwae
