#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "nnferry/formats/mxnet/read/files/params.h"
#include "nnferry/formats/mxnet/read/files/symbol.h"

/// Finds a checkpoint's two files, whatever they are called.
namespace nnferry::mxnet::reading {

/// By content. False for what cannot be read.
bool is_symbol_file(const std::filesystem::path& path);
bool is_params_file(const std::filesystem::path& path);

/// Like `read_params`, with the file's name in errors.
Params read_params_file(const std::filesystem::path& path);

/// The params file beside a symbol file: the one that is named after it, or else the one that holds its variables and
/// is not named after another symbol file. Throws if there are several.
std::optional<std::filesystem::path> find_params(const std::filesystem::path& symbol_file, const Symbol& symbol);

}  // namespace nnferry::mxnet::reading
