// Training steps: examples, forward, coefficients, backward. Many steps run in one call, with no allocation.
#pragma once

#include "backward.h"
#include "objective.h"

namespace iwae {

// Mirrored by binding.py.
struct Steps {
  const void* values;    // [data set, features]
  const int64_t* order;  // [examples]: rows of `values`, batch after batch
  double* bounds;        // [steps]: receives each batch's sum of L_k
  int64_t examples, finished_steps;
  uint64_t pixel_key, noise_key, resample_key;
  double seconds;  // the call ends with the step that passes this
  AdamSettings adam;
  float full_scale;  // 0 unless pixels are drawn
  int32_t eight_bit, threads;
};

class Trainer {
 public:
  Network network;
  Forward forward;
  Backward backward;

  Trainer(const Layout& layout, Objective objective, int batch_size)
      : network(layout),
        forward(network, batch_size, batch_size * objective.k, FEW_ROWS),
        backward(network, forward, batch_size, batch_size * (objective.resample ? objective.resample : objective.k)),
        objective_(objective),
        batch_size_(batch_size) {}

  // Returns the number of bounds written. A last one that is not finite belongs to a step that was not applied.
  int64_t run(const Steps& steps) {
    while (int(desks_.size()) < steps.threads)
      desks_.push_back(std::make_unique<Desk>(network, batch_size_, objective_.k));
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(steps.seconds);
    std::atomic<int64_t> count{(steps.examples + batch_size_ - 1) / batch_size_};
    run_team(steps.threads, [&](Worker& worker) {
      worker.operands = &desks_[worker.index]->scratch.operands;
      for (int64_t step = 0; step < count.load(std::memory_order_relaxed); ++step) {
        const double bound = take_step(steps, step, *desks_[worker.index], worker);
        if (worker.index == 0) {
          steps.bounds[step] = bound;
          if (!std::isfinite(bound) || std::chrono::steady_clock::now() > deadline) count = step + 1;
        }
        worker.barrier();
      }
    });
    return count;
  }

 private:
  // One thread's own. Every thread works out all the coefficients, which is cheaper than sharing them.
  struct Desk {
    Scratch scratch;
    Draws all, chosen;
    std::vector<float> log_w, p, q, ones;

    Desk(const Network& network, int examples, int k)
        : scratch(network),
          all(examples, examples * k),
          chosen(examples, examples * k),
          log_w(k),
          p(examples * k),
          q(p),
          ones(p.size(), 1) {}
  };

  double take_step(const Steps& steps, int64_t step, Desk& desk, Worker& worker) {
    const int64_t* ids = steps.order + step * batch_size_;
    const int examples = int(std::min<int64_t>(batch_size_, steps.examples - step * batch_size_));
    read_examples(steps, ids, worker.share({0, examples}));
    desk.all.fill(ids, examples, {0, objective_.k});
    worker.barrier();

    if (objective_.resample) {
      forward.run<false>(desk.all, steps.noise_key, worker);
    } else {
      forward.run<true>(desk.all, steps.noise_key, worker);
    }
    const double bound = weigh(desk);
    if (!std::isfinite(bound)) return bound;
    if (objective_.resample) {  // computing the chosen few again is cheaper than keeping what all k would need
      resample(desk, steps.resample_key);
      worker.barrier();
      forward.run<true>(desk.chosen, steps.noise_key, worker);
    }

    const Draws& draws = objective_.resample ? desk.chosen : desk.all;
    const float loss_scale = steps.adam.released ? -1 : -1 / float(examples);
    for (int row = 0; row < draws.rows(); ++row) {
      desk.p[row] *= loss_scale;
      desk.q[row] *= loss_scale;
    }
    const AdamStep adam(steps.adam, steps.finished_steps + step + 1);
    backward.run(
        {draws, desk.p.data(), desk.q.data(), desk.ones.data(), objective_.path_only(), adam, desk.scratch, worker});
    return bound;
  }

  void read_examples(const Steps& steps, const int64_t* ids, Range examples) {
    for (int example = examples.begin; example < examples.end; ++example) {
      const int64_t offset = ids[example] * network.features;
      const uint64_t key = child(steps.pixel_key, ids[example]);
      if (steps.eight_bit) {
        forward.set_example(example, static_cast<const uint8_t*>(steps.values) + offset, steps.full_scale, key);
      } else {
        forward.set_example(example, static_cast<const float*>(steps.values) + offset, steps.full_scale, key);
      }
    }
  }

  double weigh(Desk& desk) const {
    double bound = 0;
    for (int first = 0; first < desk.all.rows(); first += objective_.k) {
      for (int s = 0; s < objective_.k; ++s) {
        desk.log_w[s] = forward.log_weight(desk.all, first + s);
        if (!std::isfinite(desk.log_w[s])) return NAN;
      }
      bound += objective_.coefficients(desk.log_w.data(), &desk.p[first], &desk.q[first]);
    }
    return bound;
  }

  // Chooses rows, and moves their coefficients to the front of p and q.
  void resample(Desk& desk, uint64_t key) const {
    desk.chosen.restart(desk.all.ids);
    for (int example = 0; example < desk.all.examples(); ++example) {
      const float *p = &desk.p[example * objective_.k], *q = &desk.q[example * objective_.k];
      objective_.draw(p, q, uniform(child(key, desk.all.ids[example]), Ints{})[0], [&](int sample, float scale) {
        desk.p[desk.chosen.rows()] = p[sample] * scale;
        desk.q[desk.chosen.rows()] = q[sample] * scale;
        desk.chosen.add(sample);
      });
      desk.chosen.end_example();
    }
  }

  Objective objective_;
  int batch_size_;
  std::vector<std::unique_ptr<Desk>> desks_;
};

}  // namespace iwae
