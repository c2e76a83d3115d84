// Optional libraries, such as cuDNN and libcurl, are opened on first use. So weft runs on a machine
// without one, and a program pays no time or memory for those that it does not use.
#pragma once

#include <dlfcn.h>

#include "tensor/fail.h"

namespace weft {

/// A library is missing, or the card cannot do what is asked. Nothing is broken.
struct Unavailable : InputError {
  using InputError::InputError;
};

/// A shared library that stays open. It is searched for as a linked one would be.
class DynamicLibrary {
 public:
  explicit DynamicLibrary(const char* file) : file_(file), handle_(dlopen(file, RTLD_NOW)) {
    if (handle_ == nullptr)
      fail<Unavailable>("{}; install it, or add its folder to LD_LIBRARY_PATH", dlerror());
  }

  void* find(const char* function) const {
    void* address = dlsym(handle_, function);
    if (address == nullptr) fail<Unavailable>("{} has no {}; update it", file_, function);
    return address;
  }

 private:
  const char* file_;
  void* handle_;
};

/// Declares a pointer with the name and type of a function, in a struct that has a `library`.
// NOLINTBEGIN(bugprone-macro-parentheses): `function` is a declarator
#define WEFT_IMPORT(function) \
  decltype(&::function) function = reinterpret_cast<decltype(&::function)>(library.find(#function))
// NOLINTEND(bugprone-macro-parentheses)

/// The one instance of such a struct. If its library cannot be opened, each call throws.
template <class Functions>
const Functions& loaded() {
  static const Functions functions;
  return functions;
}

/// `option` is the library's option in Meson.
[[noreturn]] inline void built_without(const char* library, const char* option) {
  fail<Unavailable>("weft was built without {}; install it, and build with -D{}=enabled", library,
                    option);
}

}  // namespace weft
