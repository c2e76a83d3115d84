// What only the emulated device can show of the CUDA backend: counts, replays, and machines that
// fail.
#include <cuda_runtime_api.h>

#include "tensor/on_exit.h"
#include "tests/emulated/inspect.h"
#include "tests/support/pictures.h"
#include "tests/tools/workspace.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

training::Trainer small_trainer(const dist::Group& group = {}) {
  manual_seed(0);
  return {(256 * rand({96, 1, 8, 8})).to(DType::u8), {.steps = 24, .batch = 8}, group};
}

}  // namespace

TEST_CASE("a steady-state step allocates nothing, uploads nothing, and never idles the device") {
  on_ranks({1, 3}, [](const dist::Group& world) {
    training::Trainer trainer = small_trainer(world);
    std::vector<emulated::Counts> at;
    trainer.run(12, [&](const training::StepReport&) { at.push_back(emulated::counts()); });
    // Steps 6 to 12 were started between these two reports. The only waits are for old steps'
    // numbers.
    const emulated::Counts& first = at[2];
    const emulated::Counts& last = at[9];
    CHECK(last.allocations == first.allocations);
    CHECK(last.uploads == first.uploads);
    CHECK(last.stalls == first.stalls);
    CHECK(last.waits - first.waits <= 7);
    CHECK((last.collectives > first.collectives) == (world.size() > 1));
    if (world.size() == 1) CHECK((last.launches - first.launches) / 7 < 150);

    const std::int64_t stalls = emulated::counts().stalls;
    sum(ones({2})).item<double>();
    CHECK(emulated::counts().stalls == stalls + 1);
  });
}

TEST_CASE("the ranks' checks never idle the device after the first step, on global tensors too") {
  on_ranks({2}, [](const dist::Group& world) {
    nn::Sequential model = placed(
        nn::Sequential{nn::Linear(4, 8), nn::BatchNorm(8), nn::Dropout(0.1), nn::Linear(8, 3)});
    model.replicate(world);
    optim::AdamW optimizer(model.parameters());
    const Tensor labels = arange(3);
    std::int64_t stalls = 0;
    for (int step = 0; step < 24; ++step) {  // with passes that take checksums, and that read them
      if (step == 1) stalls = emulated::counts().stalls;
      const Tensor x = dist::distribute(randn({3, 4}), world);
      const Tensor whole = losses::cross_entropy(model(x), labels);
      const SampleScope samples(
          {.step = step, .begin = 3 * world.rank(), .end = 3 * world.rank() + 3});
      const Tensor own = losses::cross_entropy(model(randn({3, 4}) + world.rank()), labels, {},
                                               {.ignore_index = world.rank()});
      optimizer.step(backward(own + whole));
    }
    CHECK(emulated::counts().stalls == stalls);
  });
}

TEST_CASE("a steady-state step on JPEG files waits for no upload") {
  const TemporaryFolder folder;
  const std::int64_t side = at_full_size() ? 224 : 32;
  const std::int64_t batch = at_full_size() ? 4 : 16;
  write_classes(folder / "photos", 64, side, side);
  training::Trainer trainer(
      datasets::discover(folder / "photos").train.images,
      {.model = at_full_size() ? "resnet18" : "small", .steps = 8, .batch = batch});
  std::vector<emulated::Counts> at;
  trainer.run(8, [&](const training::StepReport&) { at.push_back(emulated::counts()); });
  // Steps 6 to 8 were started between these two reports, which wait for one step's numbers each.
  CHECK(at[5].uploads > at[2].uploads);
  CHECK(at[5].waits - at[2].waits <= 3);
  CHECK(at[5].stalls == at[2].stalls);
  CHECK(at[5].serialized_upload_bytes - at[2].serialized_upload_bytes < side * side * 3);
}

TEST_CASE("uploads of 512 views of 224 by 224 overlap the kernels, and the host waits for none") {
  const Tensor views = weft::ones({512, 3, 224, 224}, {DType::u8});
  std::deque<Readback> results;
  std::vector<emulated::Counts> at;
  for (int step = 0; step < 7; ++step) {  // as the trainer does, it reads two steps late
    const emulated::Counts before = emulated::counts();
    const Tensor batch = views.to(device());
    CHECK(emulated::counts().waits == before.waits);
    CHECK(emulated::counts().serialized_upload_bytes == before.serialized_upload_bytes);
    results.emplace_back(sum(select(batch, 0, 511).to(DType::i64)));
    at.push_back(emulated::counts());
    if (step < 2) continue;
    CHECK(results.front().get().item<int>() == 3 * 224 * 224);
    results.pop_front();
  }
  CHECK(at[6].stalls == at[0].stalls);
  CHECK(at[6].allocations - at[3].allocations <= 2);  // batches do not end where buffers do
}

TEST_CASE("uploads hold at most a sixteenth of the GPU's memory, and give it up to tensors") {
  setenv("WEFT_EMULATED_MEMORY", "256", 1);
  const OnExit restore([] { unsetenv("WEFT_EMULATED_MEMORY"); });
  on_ranks({1}, [](const dist::Group&) {
    const Tensor sent = weft::arange(1 << 23);  // 64 MiB
    CHECK(sum(sent.to(device())).item<std::int64_t>() == sum(sent).item<std::int64_t>());
    release_cached_memory(device());
    std::size_t free = 0;
    std::size_t total = 0;
    cudaMemGetInfo(&free, &total);
    constexpr std::size_t block_counters = 32;  // the bytes that the backend always holds
    CHECK(total - free == (16 << 20) + block_counters);
    std::vector<Tensor> all;
    all.reserve(63);
    for (int block = 0; block < 63; ++block) all.push_back(zeros({1 << 19}, f64));
    CHECK(memory_use(device()).in_use == 252 << 20);
  });
}

TEST_CASE("a program's step with clipping and a schedule makes the host wait for nothing") {
  nn::Sequential model =
      placed(nn::Sequential{nn::Linear(4, 8), nn::BatchNorm(8), nn::ReLU(), nn::Linear(8, 3)});
  optim::AdamW optimizer(model.parameters());
  const Tensor clock = variable(scalar(0), {.trainable = false});
  const emulated::Counts before = emulated::counts();
  for (int step = 0; step < 3; ++step) {
    const MixedPrecision precision(step > 0);
    const Tensor batch = weft::randn({3, 4}).to(device());
    optimizer.set_device_lr(optim::WarmupCosine{.steps = 3}.at(clock));
    optimizer.step(
        optim::clip_by_norm(backward(losses::cross_entropy(model(batch), arange(3))), 1));
    assign(clock, clock + 1);
  }
  CHECK(emulated::counts().waits == before.waits);
  CHECK(clock.item<double>() == 3);
}

TEST_CASE("a step on as many parameters as ResNet-50 has takes few launches") {
  std::vector<Tensor> all;
  all.reserve(161);
  while (all.size() < 161) all.push_back(variable(ones({4})));
  const auto launches = [&](optim::Optimizer&& optimizer, bool is_mixed) {
    optimizer.add_group({all.begin() + 54, all.end()}, {.weight_decay = 0, .adapt = false});
    const auto gradients = [&] {
      const MixedPrecision precision(is_mixed);
      return backward(sum(matmul(stack(all), ones({4, 1}))));
    };
    optimizer.step(gradients());
    optimizer.step(gradients());
    const Gradients last = gradients();
    const emulated::Counts before = emulated::counts();
    optimizer.step(last);
    CHECK(emulated::counts().uploads == before.uploads);
    CHECK(emulated::counts().allocations == before.allocations);
    return emulated::counts().launches - before.launches;
  };
  CHECK(launches(optim::AdamW(all), false) == 4);
  CHECK(launches(optim::LARS(all), false) == 6);
  CHECK(launches(optim::AdamW(all), true) <= 14);  // with the check for an overflow
}

TEST_CASE("replaying one step's launches takes the next steps, as a captured graph must") {
  training::Trainer stepped = small_trainer();
  stepped.run(6, {});
  const NamedTensors expected = stepped.encoder().state_dict();

  training::Trainer replayed = small_trainer();
  replayed.run(2, {});
  const auto replay = emulated::record([&] { replayed.step(); });
  for (int step = 3; step < 6; ++step) replay();
  CHECK(gap(replayed.encoder().state_dict(), expected) == 0);
}

TEST_CASE("batch norm's collectives take no event and no wait, and a bucket takes two events") {
  on_ranks({2}, [](const dist::Group& world) {
    nn::Sequential model;
    for (int layer = 0; layer < 53; ++layer) model.add(nn::BatchNorm(2));  // as ResNet-50 has
    model.to(device());
    model.replicate(world);
    const Tensor x = variable(randn({3, 2}));
    const auto step = [&] { return backward(sum(model(x))); };
    for (int pass = 0; pass < 5; ++pass) step();  // the first ones also compare checksums
    CHECK(dist::all_reduce(scalar(1), world).item<double>() == 2);
    const emulated::Counts before = emulated::counts();
    step();
    const emulated::Counts after = emulated::counts();
    CHECK(after.collectives - before.collectives == 2 * 53 + 1);
    CHECK(after.events - before.events == 2);
    CHECK(after.waits == before.waits);
    // The host now runs further ahead than the transport allows.
    for (int more = 0; more < 3; ++more) model(x);
    CHECK(dist::all_reduce(scalar(1), world).item<double>() == 2);
  });
}

TEST_CASE("a collective on the kernels' stream waits for the bucket before it") {
  on_ranks({2}, [](const dist::Group& world) {
    const Tensor w = variable(ones({5}));
    dist::replicate({w}, world);
    const Gradients gradients = backward(sum(w * w));
    CHECK(dist::all_reduce(scalar(1), world).item<double>() == 2);
    CHECK(values(gradients[w]) == Values(5, 2));
  });
}

TEST_CASE("backward continues while a bucket's collective hangs, and the timeout ends the wait") {
  on_ranks({2}, [](const dist::Group& world) {
    dist::all_reduce(scalar(0), world);  // so that both start the short deadline together
    const dist::Group group = dist::init({.timeout = 3s});
    const Tensor w = variable(ones({5}));
    dist::replicate({w}, group);
    CHECK(sum(w).item<double>() == 5);
    CHECK(dist::all_reduce(scalar(1), world).item<double>() == 2);
    if (world.rank() == 1) emulated::hang_collectives();

    const Gradients gradients = backward(sum(w * w));
    CHECK(sum(w * 3).item<double>() == 15);
    for (int read = 0; read < 2; ++read) {
      CHECK(error_of([&] { values(gradients[w]); }) ==
            has("reduce gradients", "backend_test.cpp", "within 3 s", "WEFT_TIMEOUT"));
    }
    CHECK(error_of([&] { dist::all_reduce(scalar(1), group); }) != "no error");
  });
}

TEST_CASE("an asynchronous NCCL error ends the wait at once") {
  on_ranks({2}, [](const dist::Group& world) {
    const dist::Group group = dist::init({.timeout = 1h});
    CHECK(dist::all_reduce(scalar(1), group).item<double>() == 2);
    dist::all_reduce(weft::zeros({}), world);
    emulated::hang_collectives(/*is_reported=*/true);
    CHECK(error_of([&] { values(dist::all_reduce(scalar(1), group)); }) ==
          has("all_reduce", "a remote error"));
    dist::all_reduce(weft::zeros({}), world);
    CHECK(error_of([&] { group.leave(); }) == has("a remote error"));
  });
}

TEST_CASE("a static group and tensor may outlive the runtime, with a collective still queued") {
  static dist::Group group;
  static Tensor total;
  on_ranks({2}, [](const dist::Group& world) {
    group = dist::init();
    total = dist::all_reduce(scalar(1), group);
    if (world.rank() == 1) CHECK(total.item<double>() == 2);
  });
}

TEST_CASE("a collective keeps its memory from other tensors while it runs") {
  on_ranks({2}, [](const dist::Group& world) {
    const Tensor w = variable(ones({1'000}));
    dist::replicate({w}, world);
    Gradients dropped = backward(mean(w * (1 + world.rank())));
    assign(w, ones({1'000}));
    dropped = {};
    std::vector<Tensor> heirs;
    heirs.reserve(4);
    for (int i = 0; i < 4; ++i) heirs.push_back(full({1'000}, 7));
    CHECK(dist::all_reduce(scalar(1), world).item<double>() == 2);
    for (const Tensor& heir : heirs) CHECK(values(heir) == Values(1'000, 7));
  });
}

TEST_CASE("ranks disagree if only one has its tensor on a GPU") {
  on_ranks({2}, [](const dist::Group& world) {
    const Tensor x = world.rank() == 0 ? ones({2}) : weft::ones({2});
    CHECK(error_of([&] { dist::all_reduce(x, world); }) ==
          has("all_reduce(f32 [2]) on a GPU", "all_reduce(f32 [2]) at"));
  });
}

TEST_CASE("with more ranks than GPUs, weft says so and goes through the host") {
  const Workspace here;
  const std::string train =
      "weft train --data data --batch 8 --steps 2 --dtype f64 --no-eval --ranks 3 ";
  CHECK(here.succeeds(train + "--out own").errors.empty());
  CHECK(here.succeeds("WEFT_EMULATED_DEVICES=2 " + train + "--out shared").errors ==
        "weft: 3 ranks share 2 GPUs, so collectives go through the host, which is slow\n");
  here.check_same_steps("own", "shared", 2);
}

TEST_CASE(
    "without a usable GPU, cuda is refused with the reason, and auto says that it takes the CPU") {
  const Workspace here;
  const std::string train = " weft train --data data --batch 8 --steps 1 --no-eval ";
  for (const auto& [setting, reason] : std::map<std::string, std::string>{
           {"WEFT_EMULATED_DRIVER=0", "no NVIDIA driver is installed"},
           {"WEFT_EMULATED_DRIVER=11080", "too old: it supports CUDA 11.8"},
           {"WEFT_EMULATED_DEVICES=0", "finds no GPU"},
           {"WEFT_EMULATED_CAPABILITY=52",
            "is sm_52, and weft was built with -Dgpu_architectures="},
           {"WEFT_CUDA_LIBRARY=/nowhere.so", "/nowhere.so is missing"}}) {
    CHECK(refusal(here, setting + train + "--device cuda --ranks 2") ==
          has("--device cuda", reason));
    const Outcome outcome = here.succeeds(setting + train);
    CHECK(outcome.out == has("Device: cpu"));
    CHECK(outcome.errors == has("using the CPU", reason));
  }
  CHECK(here.succeeds("weft doctor").out == has("cuda:3", "emulated device", "sm_90", "cuBLAS"));
}

TEST_CASE("the real backend loads beside NVIDIA's libraries, and finds a GPU or says why not") {
  const std::string line = Workspace()
                               .succeeds("WEFT_CUDA_LIBRARY='" WEFT_COMMAND_FOLDER
                                         "/../libweft-cuda.so' weft doctor | grep ^cuda:0")
                               .out;
  INFO(line);
  CHECK((line == has("NVIDIA driver") || line == has("sm_")));
}

}  // namespace weft::test
