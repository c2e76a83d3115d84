// The side of a benchmark that contenders.py drives. For each line "NAME COUNT" on standard input
// it runs that workload COUNT times, and prints the seconds that they took and a number from the
// result.
#pragma once

#include <weft/weft.h>

#include <chrono>
#include <iostream>
#include <set>

namespace weft::bench {

/// It must return a number that it has read from the device, so that all its work is done.
using Block = std::function<double(const std::string& name, int count)>;

inline int serve(int argc, char** argv, const std::function<Block(Device)>& prepare) try {
  const std::set<std::string> words(argv + 1, argv + argc);
  set_tf32(words.contains("tf32"));
  const Block block = prepare(words.contains("cuda") ? Device::cuda() : Device::cpu());
  std::string name;
  for (int count = 0; std::cin >> name >> count;) {
    const auto start = std::chrono::steady_clock::now();
    const double result = block(name, count);
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    std::cout << took.count() << ' ' << result << std::endl;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

}  // namespace weft::bench
