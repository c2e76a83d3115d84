// The readers behind `load` and `discover`: one for each format of data set.
#pragma once

#include "datasets/formats/listing.h"
#include "datasets/value_range.h"

namespace weft::datasets {

// These readers list image files, and decode none.

Listing list_folder(const std::filesystem::path& folder);
/// Paths in the file are relative to `images`, if that is given, or else to the file's own folder.
Listing read_label_file(const std::filesystem::path& path, const LabelOptions& options,
                        const std::filesystem::path& images = {});

/// The file that `weft train --preview` writes. `list_folder` skips it.
constexpr const char* preview_file = "weft-preview.png";

/// The length of the leading folders that two paths have in common, with the last '/'.
std::size_t common_folder_length(std::string_view first, std::string_view last);

// These readers load all pixels into memory. They return nothing if the path has another format.

/// With `requires_all`, it is an error if one of the files that `wanted` covers is missing.
std::optional<Collection> read_idx_folder(const std::filesystem::path& folder, Wanted wanted,
                                          bool requires_all = false);
std::optional<Collection> read_cifar_folder(const std::filesystem::path& folder, Wanted wanted);
/// Reads a .npy file or a single IDX file.
std::optional<Images> read_array_file(const std::filesystem::path& path, const RangeChoice& choice);

bool is_idx_file(const std::filesystem::path& path);
/// The folder of IDX files that Debian's package installs.
std::filesystem::path fashion_mnist_folder();

}  // namespace weft::datasets
