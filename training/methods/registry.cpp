#include "training/methods/registry.h"

#include <fmt/ranges.h>

#include <mutex>

#include "tensor/fail.h"
#include "training/methods/built_in.h"

namespace weft::training {
namespace {

std::mutex recipes_mutex;

std::vector<Recipe>& recipes() {
  using namespace methods;
  static std::vector<Recipe> all{barlow(),  vicreg(), simclr(), lejepa(), byol(),
                                 simsiam(), moco(),   swav(),   dino(),   mae()};
  return all;
}

std::optional<Recipe> find(const std::string& method) {
  const auto found = std::ranges::find_if(
      recipes(), [&](const Recipe& recipe) { return recipe.defaults.method == method; });
  return found == recipes().end() ? std::nullopt : std::optional(*found);
}

}  // namespace

void add_method(Recipe recipe) {
  const std::lock_guard lock(recipes_mutex);
  if (find(recipe.defaults.method))
    fail("add_method: the name '{}' is taken; give another as the settings' method",
         recipe.defaults.method);
  if (!recipe.build) fail("add_method: the recipe builds nothing; make it with recipe_for()");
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
  {
    const std::lock_guard lock(recipes_mutex);
    if (std::optional<Recipe> recipe = find(method)) return *recipe;
  }
  fail<InputError>("--method '{}' is unknown; use {}", method, fmt::join(method_names(), ", "));
}

Settings defaults_for(const std::string& method) { return recipe_named(method).defaults; }

}  // namespace weft::training
