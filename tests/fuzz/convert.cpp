#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <string>

#include "input.h"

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
