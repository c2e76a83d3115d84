// A custom self-supervised method that uses weft's trainer and evaluation.
// Usage: own_method [DATA]                 trains for 3 epochs, on any number of ranks
//        weft run -n 3 own_method check    checks that every split gives the same result
#include <weft/weft.h>

#include <iostream>

using namespace weft;

/// Decoupled contrastive learning, with KoLeo to spread the embeddings.
class Dcl : public training::Method {
 public:
  explicit Dcl(training::Plan& plan)
      : Method(plan, plan.views()),
        projector_(plan.projector(features)),
        koleo_(plan.number("koleo", 0.1)) {}

  training::Loss loss(const training::Step& step) override {
    const auto z = step.by_view(projector_(step.through(encoder)));
    const Tensor contrast = losses::dcl(z[0], z[1], step.group);
    return {contrast + koleo_ * losses::koleo(z[0], step.group), z[0]};
  }

 private:
  void declare_parts(nn::Members& members) override { members.child("projector", projector_); }

  nn::Sequential projector_;
  double koleo_;
};

int main(int argc, char** argv) try {
  const dist::Group world = dist::init();
  training::add_method(training::recipe_for<Dcl>({.method = "dcl", .epochs = 3}));

  const std::string word = argc > 1 ? argv[1] : "fashion-mnist";
  if (word == "check") return training::prove({"dcl"}, world) ? 0 : 1;
  training::train({.settings = training::defaults_for("dcl"), .data = word}, world);
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
