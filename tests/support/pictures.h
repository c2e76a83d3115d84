// Image files for tests to read.
#pragma once

#include "tests/support/support.h"

namespace weft::test {

/// u8 [3, height, width] on the CPU: smooth waves, which differ with the number.
Tensor scene(int number, std::int64_t height, std::int64_t width);

/// The bytes of a JPEG file of such an image, with Exif's `orientation`.
std::string jpeg_bytes(const Tensor& image, char orientation = 1);

/// The bytes of a PNG file of 16 bits, from whole numbers [1 or 3, height, width].
std::string png16_bytes(const Tensor& image);

/// Writes `count` JPEGs of mixed sizes, named 100.jpg and on, in a folder that it makes.
void write_photos(const std::string& folder, int count, int first_scene = 0);

/// Writes `count` JPEGs of one size, in the folders of two classes.
void write_classes(const std::string& folder, int count, std::int64_t height, std::int64_t width);

/// The largest difference between two images' levels.
double levels_apart(const Tensor& a, const Tensor& b);

}  // namespace weft::test
