// What binding.py calls. Each list of tensors is in the order of layout.py.
#include "trainer.h"

namespace iwae {

template <class Visit>
void each_moments(Trainer& trainer, Visit visit) {
  for (size_t mlp = 0; mlp < trainer.network.mlps.size(); ++mlp) {
    for (size_t index = 0; index < trainer.network.mlps[mlp].size(); ++index) {
      visit(trainer.network.mlps[mlp][index], trainer.backward.moments[mlp][index]);
    }
  }
}

}  // namespace iwae

#pragma GCC visibility push(default)
extern "C" {

// Null when memory runs out.
iwae::Trainer* trainer_create(const iwae::Layout* layout, const iwae::Objective* objective, int32_t batch_size) try {
  return new iwae::Trainer(*layout, *objective, batch_size);
} catch (const std::exception&) {
  return nullptr;
}

void trainer_load(iwae::Trainer* trainer, float* const* parameters, float* const* m, float* const* v) {
  trainer->network.read(parameters);
  each_moments(*trainer, [&](iwae::Shape shape, iwae::Moments& moments) {
    moments.m.read(shape, m);
    moments.v.read(shape, v);
  });
}

void trainer_store(iwae::Trainer* trainer, float* const* parameters, float* const* m, float* const* v) {
  trainer->network.write(parameters);
  each_moments(*trainer, [&](iwae::Shape shape, const iwae::Moments& moments) {
    moments.m.write(shape, m);
    moments.v.write(shape, v);
  });
}

// -1 when memory runs out.
int64_t trainer_run(iwae::Trainer* trainer, const iwae::Steps* steps) try {
  return trainer->run(*steps);
} catch (const std::exception&) {
  return -1;
}

// One batch's gradient of the mean loss: Adam's first moment after a step from zero with no rate and no memory.
int64_t trainer_gradient(iwae::Trainer* trainer, const iwae::Steps* batch, float* const* parameters,
                         float* const* gradients) {
  trainer->network.read(parameters);
  each_moments(*trainer, [&](iwae::Shape shape, iwae::Moments& moments) {
    moments.m.clear(shape);
    moments.v.clear(shape);
  });
  iwae::Steps steps = *batch;
  steps.adam = {0, 0, 0, 1, 0, false};
  const int64_t count = trainer_run(trainer, &steps);
  each_moments(*trainer, [&](iwae::Shape shape, const iwae::Moments& moments) { moments.m.write(shape, gradients); });
  return count;
}

void trainer_destroy(iwae::Trainer* trainer) { delete trainer; }
}
#pragma GCC visibility pop
