// Building, saving and resuming a sharded model that no rank ever holds whole. Each rank has a
// temporary folder of its own, as on machines that share no disk.
#include "tests/dist/optimizers.h"

namespace weft::test {
namespace {

nn::ViT transformer(std::int64_t width = 4, std::int64_t depth = 2) {
  return nn::ViT({.width = width, .depth = depth, .heads = 2},
                 {.classes = 3, .size = 8, .patch = 4});
}

nn::Sequential network_with_state(const dist::Group& layer) {
  nn::Sequential model{nn::Linear(3, 4), nn::BatchNorm(4), nn::ColumnLinear(4, 5, layer),
                       nn::GELU(), nn::RowLinear(5, 1, layer)};
  model.to(DType::f64);
  return placed(std::move(model));
}

void update(nn::Module& model, optim::Optimizer& optimizer, const Tensor& x,
            const dist::Group& group) {
  const dist::Share own = group.share(x.shape()[0]);
  optimizer.step(
      backward(sum(dist::batch_mean(sin(model(slice(x, 0, own.begin, own.end))), group))));
}

io::Checkpoint lazy_checkpoint(std::int64_t step, const nn::Module& model,
                               const optim::Optimizer& optimizer) {
  return {step, {{"model", model.lazy_state_dict()}, {"optimizer", optimizer.lazy_state_dict()}}};
}

void resume(const io::Checkpoint& saved, nn::Module& model, optim::Optimizer& optimizer) {
  model.load_state_dict(saved.parts.at("model"));
  optimizer.load_state_dict(saved.parts.at("optimizer"));
}

}  // namespace

TEST_CASE("build_sharded gives the weights that rank 0 would draw alone") {
  on_ranks({3}, [](const dist::Group& world) {
    const auto check = [&](const auto& build) {
      manual_seed(0);
      const NamedTensors alone = build().state_dict();
      manual_seed(world.rank());
      build();
      const Values next = values(rand({2}));

      manual_seed(world.rank());
      const auto model = nn::build_sharded(world, build);
      CHECK(values(rand({2})) == next);
      CHECK(gap(model.state_dict(), alone) == 0);
      const auto copy = nn::build_sharded(world, [&] { return model.clone(); });
      CHECK(gap(copy.state_dict(), alone) == 0);
      for (const Tensor& w : copy.parameters())
        CHECK(dist::local_part(w).shape()[0] == world.share(w.shape()[0]).size());
    };
    check([] { return transformer(); });
    check([] { return nn::ResNet({.blocks = {1, 1}, .width = 2}, {.classes = 3}); });
    check([] { return nn::WeightNorm(nn::Linear(3, 4)); });

    CHECK(error_of([&] { nn::build_sharded(world, [] { return transformer(3); }); }) ==
          has("the heads must divide"));
    CHECK(dist::local_part(variable(ones({3}))).size() == 3);
  });
}

TEST_CASE("no rank holds a whole model while it is built, saved and resumed" * cpu_only()) {
  on_ranks({4}, [](const dist::Group& world) {
    const TemporaryFolder here;
    const auto build = [] { return transformer(32, 16); };
    double model_bytes = 0;
    for (const Tensor& w : build().parameters()) model_bytes += 4 * static_cast<double>(w.size());
    // In units of the whole model, beyond what tensors took before.
    const auto peak_of = [&](const char* name, const std::function<void()>& work) {
      reset_peak_memory();
      const std::int64_t before = memory_use().in_use;
      work();
      const double peak = static_cast<double>(memory_use().peak - before) / model_bytes;
      if (world.rank() == 0 && count_from("WEFT_TEST_FIGURES", 0) > 0)
        MESSAGE(std::string(name), " ", peak);
      return peak;
    };

    std::optional<nn::ViT> model;
    CHECK(peak_of("build", [&] { model.emplace(nn::build_sharded(world, build)); }) < 0.35);
    optim::AdamW optimizer(model->parameters());
    update(*model, optimizer, randn({4, 3, 8, 8}), world);
    CHECK(peak_of("save", [&] {
            io::save_checkpoint(here.path(), lazy_checkpoint(1, *model, optimizer),
                                {.group = world});
          }) < 0.1);
    CHECK(peak_of("resume", [&] {
            resume(*io::load_last_checkpoint(here.path(), world), *model, optimizer);
          }) < 0.1);
    CHECK(peak_of("state_dict", [&] { model->state_dict(); }) >= 1);
    model->freeze();
    CHECK(peak_of("clone", [&] { nn::build_sharded(world, [&] { return model->clone(); }); }) <
          0.4);

    const std::string weights = here / "weights.safetensors";
    io::save_safetensors(weights, model->lazy_state_dict());
    CHECK(peak_of("open", [&] { model->load_state_dict(io::open_safetensors(weights)); }) < 0.1);
  });
}

TEST_CASE("a checkpoint of shards is an ordinary one, and resumes on any ranks") {
  on_ranks({4}, [](const dist::Group& world) {
    const dist::Group pair = world.split(world.rank() / 2);
    const dist::Group across = world.split(world.rank() % 2);
    const dist::Group three = world.split(world.rank() / 3);
    for (const int kind : {1, optimizers - 1}) {
      const TemporaryFolder here;
      CHECK(!io::load_last_checkpoint(here.path(), world));
      manual_seed(0);
      nn::Sequential alone = network_with_state({});
      const Tensor x = randn({7, 3}, f64);
      const auto reference = optimizer_for(alone, kind);
      update(alone, *reference, x, {});
      // Rank 0 saves as one process does.
      const io::Checkpoint first{
          1, {{"model", alone.state_dict()}, {"optimizer", reference->state_dict()}}, R"({"a":1})"};
      if (world.rank() == 0) io::save_checkpoint(here.path(), first);

      nn::Sequential parallel = nn::build_sharded(world, [&] { return network_with_state(pair); });
      const auto optimizer = optimizer_for(parallel, kind);
      const io::Checkpoint loaded = io::load_checkpoint(here.path(), 1, world);
      CHECK(loaded.notes == first.notes);
      resume(loaded, parallel, *optimizer);
      // A lazy state dict keeps the values that it was made with.
      const io::Checkpoint second = lazy_checkpoint(2, parallel, *optimizer);
      update(parallel, *optimizer, x, across);
      io::save_checkpoint(here.path(), second, {.group = world});
      CHECK(io::checkpoint_steps(here.path()).size() == (world.rank() == 0 ? 2 : 0));
      for (const char* file : {"model.safetensors", "optimizer.safetensors"}) {
        CHECK(read_file(io::checkpoint_path(here.path(), 2) / file) ==
              read_file(io::checkpoint_path(here.path(), 1) / file));
      }
      if (world.rank() == 3) continue;

      nn::Sequential resumed = nn::build_sharded(three, [] { return network_with_state({}); });
      const auto later = optimizer_for(resumed, kind);
      resume(*io::load_last_checkpoint(here.path(), three), resumed, *later);
      update(alone, *reference, x, {});
      update(resumed, *later, x, three);
      CHECK(gap(resumed.state_dict(), alone.state_dict()) < 1e-12);
    }
  });
}

TEST_CASE("a checkpoint that rank 0 cannot write or read is an error on every rank") {
  on_ranks({2}, [](const dist::Group& world) {
    const TemporaryFolder here;
    nn::Linear model = placed(nn::build_sharded(world, [] { return nn::Linear(64, 64); }));
    const auto save = [&](std::int64_t step, const std::string& last_part) {
      io::save_checkpoint(
          here.path(),
          {step, {{"a", model.lazy_state_dict()}, {last_part, model.lazy_state_dict()}}},
          {.group = world});
    };
    const auto damage = [&](std::int64_t step) {
      if (world.rank() == 0)
        write_file(io::checkpoint_path(here.path(), step) / "b.safetensors", "");
    };
    save(1, "b");
    save(2, "b");
    CHECK(error_of([&] { save(3, "b/c"); }) == has("those before it are unchanged", "'b/c'"));
    damage(2);
    const io::Checkpoint intact = *io::load_last_checkpoint(here.path(), world);
    CHECK(intact.step == 1);
    const Tensor bias = intact.parts.at("a").at("bias");
    CHECK(values(bias) == values(model.bias));
    CHECK(error_of([&] { assign(bias, zeros({64})); }) == has("lazy", "variable()"));

    damage(1);
    CHECK(error_of<InputError>([&] { values(intact.parts.at("b").at("weight")); }) ==
          has("b.safetensors", "cut off"));
    CHECK(error_of<InputError>([&] { io::load_last_checkpoint(here.path(), world); }) ==
          has("damaged"));
    CHECK(error_of([&] { save(3 + world.rank(), "b"); }) == has("ranks disagree", "step 4"));
  });
}

}  // namespace weft::test
