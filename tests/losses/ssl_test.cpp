// The self-supervised losses, against the values of lightly that make_ssl.py wrote.
#include "losses/characteristic_function.h"
#include "losses/partition.h"
#include "tests/support/support.h"

namespace weft::test {
namespace {

/// The rows of a fixture that this rank has, and what all ranks have whole.
struct Inputs {
  Tensor a;
  Tensor b;
  Tensor c;
  std::vector<Tensor> teacher;
  Tensor bank;
  Tensor centre;
  dist::Group group;
  Tensor mask;
};

using In = const Inputs&;

// The three views serve as an image's patches too.
losses::TokenScores teacher_of(In in) {
  const Tensor patches = stack({in.teacher[0], in.teacher[1], in.teacher[0] - in.teacher[1]}, 1);
  return {in.teacher, datasets::select_masked(patches, in.mask)};
}
losses::TokenScores student_of(In in) {
  return {{in.a, in.b, in.c}, datasets::select_masked(stack({in.a, in.b, in.c}, 1), in.mask)};
}

const std::map<std::string, std::function<Tensor(In)>> table{
    {"barlow_twins", [](In in) { return losses::barlow_twins(in.a, in.b, in.group); }},
    {"vicreg", [](In in) { return losses::vicreg(in.a, in.b, in.group); }},
    {"nt_xent", [](In in) { return losses::nt_xent(in.a, in.b, in.group); }},
    {"info_nce", [](In in) { return losses::info_nce(in.a, in.b, in.bank, in.group); }},
    {"dcl", [](In in) { return losses::dcl(in.a, in.b, in.group); }},
    {"weighted_dcl", [](In in) { return losses::weighted_dcl(in.a, in.b, in.group); }},
    {"koleo", [](In in) { return losses::koleo(in.a, in.group); }},
    {"negative_cosine", [](In in) { return losses::negative_cosine(in.a, in.b, in.group); }},
    {"sigreg",
     [](In in) {
       return losses::sigreg({in.a, in.b, in.c}, in.bank, in.group);
     }},
    {"lejepa",
     [](In in) {
       return losses::lejepa({in.a, in.b, in.c}, in.bank, in.group);
     }},
    {"swav",
     [](In in) {
       return losses::swav({in.a, in.b, in.c}, in.group);
     }},
    {"swav_queue",
     [](In in) {
       return losses::swav({in.a, in.b, in.c}, in.group, {.queues = {in.bank, -in.bank}});
     }},
    {"dino",
     [](In in) {
       return losses::dino(in.teacher, {in.a, in.b, in.c}, in.centre, in.group);
     }},
    {"mocov3", [](In in) { return losses::mocov3(in.a, in.b, in.group); }},
    {"nnclr", [](In in) { return losses::nnclr(in.a, in.b, in.bank, in.group); }},
    {"nnclr_one_way",
     [](In in) { return losses::nnclr(in.a, in.b, in.bank, in.group, {.symmetric = false}); }},
    {"ijepa", [](In in) { return losses::ijepa(in.a, in.b, in.group); }},
    {"msn",
     [](In in) {
       const Tensor shift = dist::batch_mean(in.c.to(in.bank.dtype()), in.group);
       return losses::msn({in.a, in.b}, in.teacher[0], in.bank + shift, in.group);
     }},
    {"msn_no_sinkhorn",
     [](In in) {
       return losses::msn({in.a, in.b}, in.c, in.bank, in.group, {.sinkhorn_iterations = 0});
     }},
    {"ibot_patches",
     [](In in) {
       return losses::ibot_patches(teacher_of(in).patches, student_of(in).patches, in.mask,
                                   -in.centre, in.group);
     }},
    {"ibot",
     [](In in) {
       return losses::ibot(teacher_of(in), student_of(in), in.mask, {in.centre, -in.centre},
                           in.group);
     }},
    {"dinov2",
     [](In in) {
       return losses::dinov2(teacher_of(in), student_of(in), {in.a, in.b}, in.mask,
                             {in.centre, -in.centre}, in.group);
     }},
};

/// `views` is [rows, 3, width].
Inputs inputs_of(const NamedTensors& data, const Tensor& views,
                 const std::vector<std::int64_t>& shares, const dist::Group& group) {
  const auto own = [&](const Tensor& whole) { return rows_of(whole, shares, group); };
  const Tensor rows = own(views);
  return {select(rows, 1, 0),
          select(rows, 1, 1),
          select(rows, 1, 2),
          {own(data.at("teacher0")), own(data.at("teacher1"))},
          data.at("bank"),
          data.at("centre"),
          group,
          own(data.at("mask"))};
}

Tensor views_of(const NamedTensors& data) {
  return variable(stack({data.at("a"), data.at("b"), data.at("c")}, 1));
}

/// In "wide" the width exceeds the batch.
void check_against_lightly(const std::vector<std::int64_t>& shares, const dist::Group& group) {
  for (const std::string shape : {"narrow/", "wide/"}) {
    const NamedTensors data = under(fixture("ssl"), shape);
    const Tensor views = views_of(data);
    dist::replicate({views}, group);
    for (const auto& entry : table) {
      INFO(shape, entry.first);
      const Tensor loss = entry.second(inputs_of(data, views, shares, group));
      CHECK(gap(loss, data.at(entry.first + "/value")) < 1e-9);
      CHECK(gap(backward(loss)[views], data.at(entry.first + "/gradients")) < 1e-9);
    }
    const Inputs in = inputs_of(data, views, shares, group);
    CHECK(gap(losses::moved_centre(in.centre, in.teacher, group), data.at("moved_centre")) < 1e-9);
    CHECK(gap(dist::all_gather(losses::sinkhorn(in.a, group), group), data.at("sinkhorn")) < 1e-9);
    CHECK(gap(losses::enqueued(in.bank, in.a, group),
              cat({slice(in.bank, 0, 7, 10), data.at("a")})) == 0);
    CHECK(gap(losses::enqueued(slice(in.bank, 0, 0, 2), in.a, group),
              slice(data.at("a"), 0, 5, 7)) == 0);
  }
}

/// Compares a fused op with its twin: the value, the gradient, and a second derivative.
void check_twin(const std::function<Tensor(const Tensor&)>& fused,
                const std::function<Tensor(const Tensor&)>& plain, const Tensor& start) {
  for (const auto& [dtype, tolerance] : {std::pair{DType::f64, 1e-12}, {DType::f32, 2e-5}}) {
    const Tensor x = variable(start.to(dtype));
    const Tensor seed = randn(plain(x).shape(), {.dtype = dtype});
    const auto second = [&](const Tensor& y) {
      return backward(sum(square(vjp(y, seed, {.differentiable = true})[x])))[x];
    };
    CHECK(gap(fused(x), plain(x)) < tolerance);
    CHECK(gap(vjp(fused(x), seed)[x], vjp(plain(x), seed)[x]) < tolerance);
    CHECK(gap(second(fused(x)), second(plain(x))) < tolerance);
  }
}

/// The memory that a loss and its gradient ask the system for.
std::int64_t peak_of(const std::function<Tensor()>& loss) {
  release_cached_memory();
  backward(loss());
  return memory_use().cached;
}

}  // namespace

TEST_CASE("each self-supervised loss has lightly's value and gradient") {
  check_against_lightly({7}, {});
}

TEST_CASE("the losses match lightly's on unequal ranks too, one of them empty") {
  on_ranks({3}, [](const dist::Group& world) {
    check_against_lightly({2, 0, 5}, world);
    CHECK(gap(losses::random_directions(zeros({world.rank(), 5}), 3),
              dist::broadcast(losses::random_directions(zeros({1, 5}), 3), world)) == 0);
  });
}

TEST_CASE("the losses match lightly's on global tensors, without a group") {
  on_ranks({3}, [](const dist::Group& world) {
    const NamedTensors data = under(fixture("ssl"), "narrow/");
    const Tensor views = views_of(data);
    dist::replicate({views}, world);
    const auto global = [&](const Tensor& whole) {
      return dist::from_local(rows_of(whole, {3, 0, 4}, world), world);
    };
    for (const auto& entry : table) {
      INFO(entry.first);
      const Tensor rows = global(views);
      const Tensor loss = entry.second({select(rows, 1, 0),
                                        select(rows, 1, 1),
                                        select(rows, 1, 2),
                                        {global(data.at("teacher0")), global(data.at("teacher1"))},
                                        data.at("bank"),
                                        data.at("centre"),
                                        {},
                                        data.at("mask")});
      CHECK(gap(loss, data.at(entry.first + "/value")) < 1e-9);
      CHECK(gap(backward(loss)[views], data.at(entry.first + "/gradients")) < 1e-9);
    }
  });
}

TEST_CASE("with Sinkhorn-Knopp, DINO's targets are balanced over all the teacher's views") {
  const NamedTensors data = under(fixture("ssl"), "narrow/");
  const std::vector teacher{data.at("teacher0"), data.at("teacher1")};
  const std::vector<Tensor> q = split(losses::sinkhorn(cat(teacher), {}, {3, 0.04}), 7);
  const auto term = [](const Tensor& target, const Tensor& view) {
    return -mean(sum(target * log_softmax(view / 0.1, 1), 1));
  };
  CHECK(gap(losses::dino(teacher, {data.at("a"), data.at("b")}, {}, {}, {.sinkhorn_iterations = 3}),
            (term(q[0], data.at("b")) + term(q[1], data.at("a"))) / 2) < 1e-12);
}

TEST_CASE("the self-supervised losses compute in f32 under mixed precision, and from bf16") {
  const NamedTensors data = under(fixture("ssl"), "wide/");
  Inputs in = inputs_of(data, views_of(data), {7}, {});
  for (Tensor* x :
       {&in.a, &in.b, &in.c, &in.teacher.front(), &in.teacher.back(), &in.bank, &in.centre})
    *x = x->to(DType::bf16).to(DType::f32);
  Inputs rounded = in;
  for (Tensor* x : {&rounded.a, &rounded.b, &rounded.c}) *x = x->to(DType::bf16);
  for (const auto& entry : table) {
    INFO(entry.first);
    const Tensor expected = entry.second(in);
    CHECK(gap(entry.second(rounded), expected) == 0);
    const MixedPrecision mixed;
    CHECK(gap(entry.second(in), expected) == 0);
  }
}

TEST_CASE("NT-Xent pairs each row with its own other view after a gather") {
  on_ranks({2}, [](const dist::Group& world) {
    const Tensor z = rows_of(eye(2, f64), {1, 1}, world);
    CHECK(gap(values(losses::nt_xent(z, z, world, {.temperature = 1})),
              {std::log(1 + 2 / std::exp(1))}) < 1e-14);
  });
}

TEST_CASE("the fused log-partition and characteristic function match their plain twins") {
  manual_seed(0);
  const std::int64_t rows = device().is_cpu() ? 300 : 1100;  // more than one tile
  const Tensor left_out =
      stack({randint(0, 9, {rows}, device()), randint(0, 9, {rows}, device())}, 1);
  check_twin(
      [&](const Tensor& x) { return losses::log_partition(x, slice(x, 0, 0, 9), left_out); },
      [&](const Tensor& x) { return losses::plain_log_partition(x, slice(x, 0, 0, 9), left_out); },
      randn({rows, 3}, f64));
  const std::int64_t many = device().is_cpu() ? 801 : 37;  // three bands, the last one short
  for (const double temperature : {losses::least_mutual_temperature, 0.7}) {
    check_twin(
        [&](const Tensor& x) {
          return losses::mutual_log_partition(losses::unit_rows(x), temperature);
        },
        [&](const Tensor& x) {
          const Tensor z = losses::unit_rows(x);
          return losses::plain_log_partition(z / temperature, z, unsqueeze(arange(many), 1));
        },
        randn({many, 3}, f64));
  }
  check_twin(
      [](const Tensor& x) {
        return losses::characteristic_sums(x, {17, 0.1875});
      },
      [](const Tensor& x) {
        return losses::plain_characteristic_sums(x, {17, 0.1875});
      },
      2 * randn({2, 9, 37}, f64));
}

TEST_CASE("no loss materialises the large matrix in its formula" * cpu_only()) {
  const Tensor wide = variable(randn({8, 4096}));
  const std::int64_t square_bytes = 4L * 4096 * 4096;
  CHECK(peak_of([&] { return losses::barlow_twins(wide, wide + 1, {}); }) < square_bytes / 10);
  CHECK(peak_of([&] { return losses::vicreg(wide, wide + 1, {}); }) < square_bytes / 10);
  const Tensor tall = variable(randn({2048, 4}));
  CHECK(peak_of([&] { return losses::nt_xent(tall, tall + 1, {}); }) < square_bytes / 5);
  const std::int64_t angle_bytes = 4L * 2048 * 1024 * 17;
  CHECK(peak_of([&] { return losses::sigreg({tall}, losses::random_directions(tall, 0), {}); }) <
        angle_bytes / 5);
}

TEST_CASE("random directions are unit rows that change with the step and the seed") {
  const Tensor z = zeros({1, 6}, f64);
  const Tensor first = losses::random_directions(z, 0);
  CHECK(gap(norm(first, 1), ones({1024}, f64)) < 1e-14);
  CHECK(gap(matmul(transpose(first, 0, 1), first) * 6 / 1024, eye(6, f64)) < 0.15);
  CHECK(gap(first, losses::random_directions(z, 1)) > 0.5);
  CHECK(gap(first, losses::random_directions(z, 0, {.seed = 1})) > 0.5);
}

TEST_CASE("Sinkhorn's iterations do not overflow, and spread the rows over the prototypes") {
  const Tensor scores = 100 + tensor<float>({3, 2, 4, 0}, {2, 2});
  CHECK(gap(losses::sinkhorn(scores, {}, {.iterations = 9}), tensor<float>({0, 1, 1, 0}, {2, 2})) <
        1e-6);
}

TEST_CASE("the self-supervised losses name the argument that is invalid") {
  const Tensor x = randn({3, 4});
  const Tensor one = randn({1, 4});
  CHECK(error_of([&] { losses::vicreg(one, one, {}); }) == has("vicreg", "two rows"));
  CHECK(error_of([&] { losses::dcl(one, one, {}); }) == has("dcl", "2 or more rows"));
  CHECK(error_of([&] { losses::koleo(one, {}); }) == has("koleo", "two rows"));
  CHECK(error_of([&] { losses::nt_xent(x, one, {}); }) == has("nt_xent", "[3, 4]", "[1, 4]"));
  CHECK(error_of([&] { losses::nt_xent(x, x, {}, {.temperature = 0}); }) ==
        has("temperature", "0"));
  CHECK(error_of([&] { losses::info_nce(x, x, ones({2, 5}), {}); }) == has("negatives", "[2, 5]"));
  CHECK(error_of([&] { losses::sigreg({x}, ones({2, 5}), {}); }) == has("directions", "[2, 5]"));
  CHECK(error_of([&] { losses::swav({x}, {}); }) == has("swav", "global views"));
  CHECK(error_of([&] { losses::dino({x}, {x}, zeros({4}), {}); }) ==
        has("dino", "two or more views"));
  CHECK(error_of([&] { losses::dino({x}, {x, x}, zeros({3}), {}); }) == has("centre", "[3]"));
}

}  // namespace weft::test
