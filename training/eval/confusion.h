// A confusion matrix as text and as JSON.
#pragma once

#include <weft/training/confusion.h>

#include <nlohmann/json_fwd.hpp>

namespace weft::training {

/// The indices of the classes that have images: all of them in order, or if there are more than
/// `most`, that many of the least accurate, starting with the worst.
std::vector<std::int64_t> classes_to_show(const Confusion& confusion, std::int64_t most);

/// The class that most of the mistakes went to, with their number, as in "dog (12)"; or nothing.
std::string commonest_mistake(const Confusion& confusion, const ClassScore& score);

/// Lines with each class's images, accuracy and commonest mistake, for up to 20 classes.
WEFT_API std::string class_table(const Confusion& confusion);

/// "accuracy", "balanced_accuracy", "classes" (each with "name", "images" and "accuracy"), and
/// "confusion": [true class, predicted class, count] for each cell that is not zero.
nlohmann::ordered_json confusion_json(const Confusion& confusion);

}  // namespace weft::training
