#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

#include "nnferry/graph/bytes.h"

namespace nnferry {

/// Hears how many bytes are written, on the thread that started the work. It may throw to cancel.
using WriteProgress = std::function<void(std::int64_t done, std::int64_t total)>;

/// Creates a file that holds `parts` one after another. It takes about as long as a copy, in flat memory.
void write_file(const std::filesystem::path& path, const std::vector<Bytes>& parts, const WriteProgress& progress = {});

}  // namespace nnferry
