#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <string>

#include "input.h"
#include "mutate.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const std::filesystem::path folder = [] {
    // A small valid model can have large weights, such as a sparse tensor.
    const rlimit limit{.rlim_cur = 64 << 20, .rlim_max = RLIM_INFINITY};
    std::signal(SIGXFSZ, SIG_IGN);
    ::setrlimit(RLIMIT_FSIZE, &limit);
    return std::filesystem::temp_directory_path() / ("nnferry-fuzz-" + std::to_string(::getpid()));
  }();
  nnferry::fuzz::convert_input({reinterpret_cast<const char*>(data), size}, folder / GRAPH_FILE, folder / WEIGHTS_FILE);
  return 0;
}

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  std::mt19937 random(seed);
  if (size == 0 || random() % 3 == 0) return LLVMFuzzerMutate(data, size, most);
  std::string input(reinterpret_cast<const char*>(data), size);
  const std::size_t length = std::min(input.find(nnferry::fuzz::kSeparator, 1), size) - 1;
  input.replace(1, length, nnferry::fuzz::mutate(input.substr(1, length), random));
  if (random() % 2 == 0) input.front() = static_cast<char>(random());
  return input.copy(reinterpret_cast<char*>(data), most);
}
