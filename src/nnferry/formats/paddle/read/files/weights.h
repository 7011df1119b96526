#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "nnferry/formats/paddle/read/files/program.h"

namespace nnferry::paddle {

struct Weights {
  std::map<std::string, Tensor> tensors;  ///< Ranges of the files, by parameter name.
  Strings files;
};

/// Finds each parameter's record and checks it against its declaration. `given` is a combined file, or a folder with a
/// file for each parameter. Without it, the weights are looked for beside the program's file at `path`.
Weights read_weights(const Program& program, const std::filesystem::path& path,
                     const std::optional<std::filesystem::path>& given);

/// Whether a file that starts with `head` holds tensor records.
bool starts_like_weights(std::string_view head);
/// Whether it is a pickled state dict from `paddle.save`.
bool is_training_checkpoint(const std::filesystem::path& path);
/// What to do with one.
inline constexpr std::string_view kExportAdvice =
    "export the model with paddle.jit.save, which writes a .json or .pdmodel program and its .pdiparams";

}  // namespace nnferry::paddle
