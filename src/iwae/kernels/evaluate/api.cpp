// Log weights of many samples. Threads take blocks of samples from a queue and never wait for each other.
#include "../common/forward.h"

namespace iwae {

constexpr int TASK_ROWS = 500;

struct Request {
  const float* x;      // [examples, features], already binarised
  const int64_t* ids;  // [examples]
  float* log_weights;  // [examples, samples]
  uint64_t noise_key;
  int32_t examples, first_sample, samples, threads;
};

class Evaluator {
 public:
  Network network;

  explicit Evaluator(const Layout& layout) : network(layout) {}

  void score(const Request& request) {
    const int sample_blocks = divide_up(request.samples, TASK_ROWS);
    const int group = std::clamp(TASK_ROWS / request.samples, 1, MAX_EXAMPLES);
    const int tasks = divide_up(request.examples, group) * sample_blocks;
    const int threads = std::min(request.threads, tasks);
    while (int(desks_.size()) < threads) desks_.push_back(std::make_unique<Desk>(network));
    std::atomic<int> next{0};
    run_team(threads, [&](Worker& worker) {
      for (int task; (task = next++) < tasks;) {
        const int first = task / sample_blocks * group;
        const Range samples = Range{0, request.samples}.part(task % sample_blocks, sample_blocks);
        score_block(request, {first, std::min(first + group, request.examples)}, samples, *desks_[worker.index]);
      }
    });
  }

 private:
  static constexpr int MAX_EXAMPLES = 50;

  // One thread's buffers.
  struct Desk {
    Forward forward;
    Draws draws{MAX_EXAMPLES, TASK_ROWS};
    Operands operands;

    explicit Desk(const Network& network) : forward(network, MAX_EXAMPLES, TASK_ROWS, 0), operands(network.most_inputs()) {}
  };

  void score_block(const Request& request, Range examples, Range samples, Desk& desk) const {
    for (int example = examples.begin; example < examples.end; ++example) {
      desk.forward.set_example(example - examples.begin, request.x + ptrdiff_t(example) * network.features);
    }
    Draws& draws = desk.draws;
    draws.fill(request.ids + examples.begin, examples.size(),
               {request.first_sample + samples.begin, request.first_sample + samples.end});
    Worker alone;
    alone.operands = &desk.operands;
    desk.forward.run<false>(draws, request.noise_key, alone);
    for (int row = 0; row < draws.rows(); ++row) {
      float* weights = request.log_weights + ptrdiff_t(examples.begin + draws.example[row]) * request.samples;
      weights[draws.sample[row] - request.first_sample] = desk.forward.log_weight(draws, row);
    }
  }

  std::vector<std::unique_ptr<Desk>> desks_;
};

}  // namespace iwae

#pragma GCC visibility push(default)
extern "C" {

// Null when memory runs out.
iwae::Evaluator* evaluator_create(const iwae::Layout* layout, float* const* parameters) try {
  auto* evaluator = new iwae::Evaluator(*layout);
  evaluator->network.read(parameters);
  return evaluator;
} catch (const std::exception&) {
  return nullptr;
}

// False when memory runs out.
bool evaluator_score(iwae::Evaluator* evaluator, const iwae::Request* request) try {
  evaluator->score(*request);
  return true;
} catch (const std::exception&) {
  return false;
}

void evaluator_destroy(iwae::Evaluator* evaluator) { delete evaluator; }
}
#pragma GCC visibility pop
