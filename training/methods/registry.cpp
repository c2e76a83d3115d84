// The methods by name: the built-in ones, and those from `add_method`.
#include <mutex>

#include "tensor/fail.h"
#include "training/methods/built_in.h"
#include "training/model/build_model.h"

namespace weft::training {
namespace {

std::recursive_mutex recipes_mutex;

std::vector<Recipe>& recipes() {
  using namespace methods;
  static std::vector<Recipe> all{barlow(), vicreg(), simclr(), lejepa(), byol(),   simsiam(),
                                 moco(),   swav(),   dino(),   mae(),    mocov3(), nnclr(),
                                 msn(),    ibot(),   dinov2(), ijepa(),  distil()};
  return all;
}

}  // namespace

void add_method(Recipe recipe) {
  const std::lock_guard lock(recipes_mutex);
  if (std::ranges::count(method_names(), recipe.defaults.method) > 0)
    fail("add_method: the name '{}' is taken; give another as the settings' method",
         recipe.defaults.method);
  if (!recipe.build)
    fail("add_method: the recipe has no build function; make it with recipe_for()");
  recipes().push_back(std::move(recipe));
}

std::vector<std::string> method_names() {
  const std::lock_guard lock(recipes_mutex);
  std::vector<std::string> names(recipes().size());
  std::ranges::transform(recipes(), names.begin(),
                         [](const Recipe& recipe) { return recipe.defaults.method; });
  return names;
}

Recipe recipe_named(const std::string& method) {
  const std::lock_guard lock(recipes_mutex);
  for (const Recipe& recipe : recipes()) {
    if (recipe.defaults.method == method) return recipe;
  }
  fail<InputError>("--method '{}' is unknown; use {}", method, fmt::join(method_names(), ", "));
}

Settings defaults_for(const std::string& method) { return recipe_named(method).defaults; }

}  // namespace weft::training
