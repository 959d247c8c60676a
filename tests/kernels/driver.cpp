// Runs the kernels without Python, for the sanitisers and for other processors. Prints one bound for each case.
#include <cstdio>
#include <cstdlib>
#include <random>

#include "evaluate/api.cpp"
#include "train/api.cpp"

using namespace iwae;

struct Case {
  int likelihood, features, batch;
  Objective objective;
};

// Exactly sized buffers, so that the address sanitiser sees any overrun.
struct Tensors {
  std::vector<std::vector<float>> values;
  std::vector<float*> pointers;

  void add(int size, float centre, float spread, std::mt19937& random) {
    for (float& value : values.emplace_back(size)) value = centre + spread * (float(random() % 2001) / 1000 - 1);
    pointers.push_back(values.back().data());
  }
};

std::vector<float> run(const Case& test, int threads) {
  const int heads = test.likelihood + 1, examples = 2 * test.batch + 1;
  const std::vector<std::vector<Shape>> mlps = {{{test.features, 70, 1}, {70, 19, 2}},
                                                {{19, 9, 1}, {9, 3, 2}},
                                                {{19, 33, 1}, {33, 41, 1}, {41, test.features, heads}},
                                                {{3, 19, 2}}};
  std::mt19937 random(1);
  std::vector<int32_t> shapes, units(22);
  Tensors theta, m, v, data;
  for (const auto& mlp : mlps) {
    shapes.push_back(int(mlp.size()));
    for (Shape shape : mlp) {
      shapes.insert(shapes.end(), {shape.inputs, shape.outputs, shape.heads});
      for (int tensor = 0; tensor < 2 * shape.heads; ++tensor) {
        const int size = tensor % 2 ? shape.outputs : shape.inputs * shape.outputs;
        theta.add(size, 0, 0.1f, random);
        m.add(size, 0, 0, random);
        v.add(size, 1, 0, random);
      }
    }
  }
  for (int unit = 0; unit < 22; ++unit) units[unit] = 2 * unit;
  data.add(examples * test.features, 0.5f, 0.5f, random);
  data.values[0][1] = NAN;
  const std::vector<float> shift(test.features, 0.5f), scale(test.features, 0.3f);
  const Layout layout{test.likelihood, 2, shapes.data(), units.data(), shift.data(), scale.data(), 0.01f};
  std::vector<int64_t> order(examples);
  for (int example = 0; example < examples; ++example) order[example] = examples - 1 - example;

  Trainer* trainer = trainer_create(&layout, &test.objective, test.batch);
  trainer_load(trainer, theta.pointers.data(), m.pointers.data(), v.pointers.data());
  std::vector<double> bounds(3);
  const AdamSettings adam{0.01, 0.9, 0.999, 1e-4, 0.01, test.batch % 2};
  const Steps steps{
      data.pointers[0], order.data(), bounds.data(), examples, 0, 1, 2, 3, 1e6, adam, float(1 - test.likelihood), 0,
      threads};
  if (trainer_run(trainer, &steps) != 3) std::abort();
  trainer_store(trainer, theta.pointers.data(), m.pointers.data(), v.pointers.data());
  Steps batch = steps;
  batch.examples = test.batch;
  if (trainer_gradient(trainer, &batch, theta.pointers.data(), m.pointers.data()) != 1) std::abort();
  trainer_destroy(trainer);

  Evaluator* evaluator = evaluator_create(&layout, theta.pointers.data());
  std::vector<float> log_w(3 * 601);
  const Request request{data.pointers[0], order.data(), log_w.data(), 4, 3, 5, 601, threads};
  if (!evaluator_score(evaluator, &request)) std::abort();
  evaluator_destroy(evaluator);
  return log_w;
}

int main() {
  const Case cases[] = {{0, 45, 3, {Estimator::IWAE, 1, 1, 0, 0, 0}},
                        {1, 1, 7, {Estimator::DREG, 5, 1, 0, 0, 0}},
                        {0, 300, 6, {Estimator::STL, 50, 1, 0, 0, 0}},
                        {1, 150, 9, {Estimator::PIWAE, 40, 4, 5, 0, 0}},
                        {0, 17, 260, {Estimator::RENYI, 2, 1, 0, 0, 0.5f}}};
  for (const Case& test : cases) {
    const std::vector<float> alone = run(test, 1);
    for (int threads : {2, 5}) {
      if (run(test, threads) != alone) return std::puts("The result depends on the number of threads."), 1;
    }
    double total = 0;
    for (float log_w : alone) total += log_w;
    std::printf("%.6f\n", total / double(alone.size()));
  }
}
